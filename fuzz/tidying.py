"""A second statement of the tolerant reading: it respells what h11 would refuse, for h11 to read."""

import re

_TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_CLEAN_HEAD = re.compile(
    rb"[\r\n]*HTTP/1\.[01] (\d{3})[^\r\n]*\r\n(?:%b:[^\x00-\x08\x0a-\x1f\x7f]*\r\n)*\r\n" % _TOKEN
)
_BLOCK = re.compile(rb"((?:[^\n]*\n)*?)\r?\n")
_START = re.compile(rb"[\r\n]*HTTP/(1\.\d|2\.0)[ \t]+0*(\d{3})(?:[ \t][^\r\n]*)?\r?\n")
_SIZE = re.compile(rb"0*([0-9A-Fa-f]+)[ \t]*(?:;[^\r\n]*\r|\r?)\n")
_CHUNKED = b"\r\ntransfer-encoding: chunked\r\n"


def has_clean_heads(answer: bytes) -> bool:
    """Each one up to the final head: CRLF alone, no fold, no space in a name and no control in a value."""
    at = 0
    while head := _CLEAN_HEAD.match(answer, at):
        if not _is_interim(head[1]):
            return True
        at = head.end()
    return at == len(answer)


def with_single_spaces(requests: bytes) -> bytes:
    """In the first request line."""
    return re.sub(rb"\A([\r\n]*[^ \r\n]+) +([^ \r\n]+) +", rb"\1 \2 ", requests)


def tidied(answer: bytes) -> bytes:
    start = _START.match(answer)
    block = start and _BLOCK.match(answer, start.end())
    if not start or not block:
        return answer
    head = b"HTTP/1.%d %b \r\n%b\r\n" % (start[1] != b"1.0", start[2], _with_one_framing(_lines(block[1])))
    rest = answer[block.end() :]
    if _is_interim(start[2]):
        return head + tidied(rest)
    return head + (_chunks(rest) if _CHUNKED in head and start[2] != b"101" else rest)


def _is_interim(status: bytes) -> bool:
    return status < b"200" and status != b"101"


def _lines(block: bytes) -> bytes:
    block = re.sub(rb"[ \t]*\r?\n[ \t]+(?=\r?\n)", b" ", block)
    block = re.sub(rb"[ \t]*\r?\n[ \t]+", b" ", block)
    block = re.sub(rb"(?m)^(%b)[ \t]+:" % _TOKEN, rb"\1:", block)
    block = re.sub(rb"(?m)^(?!%b:)[^:\n]*:[^\n]*\n" % _TOKEN, b"", block)
    return re.sub(rb"\r?\n", b"\r\n", re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", b" ", block))


def _with_one_framing(lines: bytes) -> bytes:
    """h11 itself takes one length that is given twice."""
    coding = re.compile(rb"(?im)^transfer-encoding:([^\n]*)\n")
    codings = {each.strip().lower() for value in coding.findall(lines) for each in value.split(b",")}
    if codings != {b"chunked"}:
        return lines
    return re.sub(rb"(?im)^content-length:[^\n]*\n", b"", coding.sub(b"", lines)) + _CHUNKED[2:]


def _chunks(body: bytes) -> bytes:
    tidy = b""
    while line := _SIZE.match(body):
        size, body = int(line[1], 16), body[line.end() :]
        tidy += b"%x\r\n%b" % (size, body[: min(size, len(body))])
        if not size:
            block = _BLOCK.match(body)
            return tidy + (_lines(block[1]) + b"\r\n" + body[block.end() :] if block else b"")
        body = body[min(size, len(body)) :]
        if not (end := re.match(rb"\r?\n", body)):
            break
        tidy, body = tidy + b"\r\n", body[end.end() :]
    return tidy + body
