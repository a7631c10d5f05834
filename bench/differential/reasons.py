"""Why sidefuse refuses a kind of message that most of the others pass. docs/dialects.md lists these."""

OF_ANSWERS: dict[str, str] = {}

OF_REQUESTS = {
    "bare LFs in the head": "a proxy in front may have read the next line as part of a value",
    "a folded header": "a proxy in front may have read the fold as a header of its own",
    "a sloppy trailer": "the same, in a trailer",
    "a trailer that is no header": "it cannot be passed on, and to drop it would change the request",
    "an open quote in a chunk extension": "some read on to the closing quote, past the end of the line",
    "a control byte in a chunk extension": "some end the line at it",
}
