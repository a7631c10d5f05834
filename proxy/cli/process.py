"""The life of the process that `sidefuse run` starts: its log, its signals and its end."""

import asyncio
import gc
import logging
import signal
from contextlib import suppress

from proxy import VERSION
from proxy.admin.service import Service, in_service
from proxy.config.errors import PolicyError
from proxy.config.listeners import default_listeners
from proxy.config.policy import Policy
from proxy.config.units import format_duration
from proxy.sidecar import Sidecar
from proxy.sidecar.reload import PolicyFile
from proxy.telemetry.logs import Log
from proxy.telemetry.telemetry import Telemetry
from proxy.telemetry.tracing import tracing

log = logging.getLogger(__name__)


async def serve(policy: Policy, file: PolicyFile | None) -> int:
    """Returns the number of calls that the shutdown cut. Raises StartError."""
    output = Log(policy.log)
    hurry = asyncio.Event()
    loop = asyncio.get_running_loop()
    async with output.capturing(), tracing() as spans:
        sidecar = Sidecar(policy, Telemetry(output, spans))
        del policy  # So that a reload frees it.
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, _on_stop_signal, sidecar, hurry)
        async with in_service(sidecar, file) as service:
            loop.add_signal_handler(signal.SIGHUP, _on_hangup, service)
            gc.collect()  # Ages the policy now, and not in a pause under traffic.
            _announce(service)
            if file is not None:
                file.log_warnings()
            await sidecar.stop_wanted.wait()
            began = sidecar.clock()
            await _wind_down(sidecar, hurry)
            streams = sidecar.open_streams
            cut = await sidecar.cut_calls()
        about = {"cut_calls": cut, "cut_streams": streams, "seconds": round(sidecar.clock() - began, 3)}
        log.log(logging.WARNING if cut else logging.INFO, "stopped", extra=about)
    return cut


def _on_stop_signal(sidecar: Sidecar, hurry: asyncio.Event) -> None:
    """The first signal is never a reason to hurry, even after /api/shutdown. The second is."""
    sidecar.stop_wanted.set()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, hurry.set)


def _on_hangup(service: Service) -> None:
    if service.reloader is None:
        log.warning("nothing to reload: started without a policy file")
    else:
        service.reloader.ask()


def _announce(service: Service) -> None:
    about = {
        "listen": {
            name: ("https://" if service.sidecar.policy.listen[name].tls else "") + str(address)
            for name, address in service.sidecar.addresses.items()
        },
        "admin": service.admin and str(service.admin),
        "routes": len(service.sidecar.policy.routes),
        "version": VERSION,
    }
    log.info("ready", extra=about)
    # The image sets this variable, and a policy that was written for a laptop overrides it.
    with suppress(PolicyError):
        is_wanted_outside = not default_listeners()["default"].address.is_loopback
        if is_wanted_outside and all(each.is_loopback for each in service.sidecar.addresses.values()):
            log.warning(
                "listening on loopback alone, which no caller outside this container or pod can reach; "
                "leave `listen` out to use SIDEFUSE_LISTEN"
            )


async def _wind_down(sidecar: Sidecar, hurry: asyncio.Event) -> None:
    settings = sidecar.policy.shutdown
    about = {"delay": format_duration(settings.delay), "timeout": format_duration(settings.timeout)}
    log.info("shutting down", extra={"running_calls": sidecar.running_calls, **about})
    waits = [asyncio.create_task(sidecar.wind_down()), asyncio.create_task(hurry.wait())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for each in waits:
        each.cancel()
