"""Sets up the demo's service and sidecars, all in this process and on loopback."""

import socket
from contextlib import AsyncExitStack
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from proxy.admin.service import Service, in_service
from proxy.config.addresses import ListenAddress
from proxy.config.listeners import ListenerSettings
from proxy.config.operations import AdminSettings
from proxy.config.policy import Policy
from proxy.demo.shop import Shop
from proxy.sidecar import Sidecar
from proxy.sidecar.reload import PolicyFile
from proxy.sidecar.sockets import bind, bound_address

TOKEN = "demo"


@dataclass(frozen=True)
class Stage:
    shop: Shop
    shop_url: str
    policy: Path
    services: list[Service]

    @property
    def urls(self) -> list[str]:
        return [f"http://{service.sidecar.addresses['default']}" for service in self.services]

    @property
    def admin_urls(self) -> list[str]:
        return [f"http://{service.admin}" for service in self.services]


class _SharedPolicy(PolicyFile):
    """One file serves all the sidecars, so it cannot hold their addresses."""

    def __init__(self, path: Path, listen: ListenAddress, admin: ListenAddress) -> None:
        super().__init__(path)
        self._own = {
            "listen": {"default": ListenerSettings(address=listen)},
            "admin": AdminSettings.model_validate({"listen": admin, "token": TOKEN}),
        }

    def load(self) -> Policy:
        return super().load().model_copy(update=self._own)


def usual_or_any(port: int, *, usual: bool = True) -> ListenAddress:
    """The port that the docs name, if it is free."""
    try:
        with socket.create_server(("127.0.0.1", port if usual else 0)):
            return ListenAddress("127.0.0.1", port if usual else 0)
    except OSError:
        return ListenAddress("127.0.0.1", 0)


async def set_up(stack: AsyncExitStack, folder: Path, sidecars: int, usual_ports: bool) -> Stage:
    shop, sock = Shop(), bind(usual_or_any(8000, usual=usual_ports), "the sample service")
    shop_url = f"http://{bound_address(sock)}"
    await stack.enter_async_context(shop.serving(sock))
    policy = folder / "policy.yaml"
    policy.write_text(files(__package__).joinpath("policy.yaml").read_text().replace("SERVICE", shop_url))
    services = []
    for number in range(sidecars):
        # A relative path starts at the link's folder, which gives each sidecar a queue file of its own.
        path = folder / f"sidecar-{number + 1}" / policy.name if number else policy
        if number:
            path.parent.mkdir()
            path.symlink_to(policy)
        usual = usual_ports and not number
        file = _SharedPolicy(path, usual_or_any(8080, usual=usual), usual_or_any(9901, usual=usual))
        services.append(await stack.enter_async_context(in_service(Sidecar(file.load()), file)))
    return Stage(shop, shop_url, policy, services)
