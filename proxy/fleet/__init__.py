"""One view of many sidecars, and of JVM services that still run Hystrix."""

from proxy.fleet.app import fleet_in_service

__all__ = ["fleet_in_service"]
