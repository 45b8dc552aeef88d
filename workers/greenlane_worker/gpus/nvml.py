"""Everything that the worker asks the NVIDIA driver. It only ever reads."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from greenlane_worker.gpus.inventory import Device, type_of, visible

logger = logging.getLogger(__name__)

UNAVAILABLE = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)


@dataclass(frozen=True)
class Reading:
    lost: str | None = None
    used_mib: int = 0
    """Without what the driver reserves and what a desktop takes."""
    utilisation: float | None = None
    uncorrected_errors: int = 0
    needs_reset: bool = False
    pids: tuple[int, ...] = ()
    """For people to read only: they may be of another pid namespace, or missing."""


class Nvml:
    def __init__(self) -> None:
        self.devices: list[Device] = []
        self._handles: dict[int, Any] = {}
        self._events: Any = None
        self._started = False
        self._count = 0
        try:
            pynvml.nvmlInit()
            self._started = True
            self._count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
            logger.log(logging.INFO if absent else logging.WARNING, "No GPUs: %s", error)
            return
        found = []
        for index in range(self._count):
            try:
                found.append(self._describe(index))
            except pynvml.NVMLError as error:
                logger.warning("GPU %d does not answer, and is left out: %s", index, error)
        self.devices = [device for device in found if _is_visible(device)]
        self._events = _optional(pynvml.nvmlEventSetCreate)
        for device in self.devices if self._events is not None else []:
            handle = self._handles[device.index]
            _optional(
                pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events
            )

    def close(self) -> None:
        if self._events is not None:
            _optional(pynvml.nvmlEventSetFree, self._events)
        if self._started:
            _optional(pynvml.nvmlShutdown)

    def read(self, index: int) -> Reading:
        handle = self._handles[index]
        try:
            memory = _memory(handle)
        except pynvml.NVMLError as error:
            return Reading(lost=str(error))
        computing = {
            process.pid for process in _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
        }
        drawing = _optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
        desktop = sum(process.usedGpuMemory or 0 for process in drawing if process.pid not in computing)
        rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        errors = _optional(
            pynvml.nvmlDeviceGetTotalEccErrors,
            handle,
            pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            pynvml.NVML_VOLATILE_ECC,
        )
        _, _, pending, failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
        return Reading(
            used_mib=max(0, memory.used - desktop) >> 20 if memory else 0,
            utilisation=rates.gpu / 100 if rates else None,
            uncorrected_errors=errors or 0,
            needs_reset=bool(pending or failed),
            pids=tuple(sorted(computing)),
        )

    def all_answer(self) -> bool:
        """Of all the host's GPUs, not only this worker's."""
        return all(index in self._handles and not self.read(index).lost for index in range(self._count))

    def xids(self) -> list[tuple[int, int]]:
        """The GPU's index and the code, for each Xid since the last call."""
        found: list[tuple[int, int]] = []
        with suppress(pynvml.NVMLError):  # A time-out says that there are no more.
            while self._events is not None and len(found) < 1000:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                found.append((pynvml.nvmlDeviceGetIndex(event.device), event.eventData))
        return found

    def _describe(self, index: int) -> Device:
        handle = self._handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
        name = pynvml.nvmlDeviceGetName(handle)
        kind, aliases = type_of(name)
        memory = _memory(handle)
        capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
        return Device(
            index,
            kind,
            selector=str(index),
            aliases=aliases,
            name=name,
            memory_mib=memory.total >> 20 if memory else 0,
            capability="{}.{}".format(*capability) if capability else None,
            uuid=_optional(pynvml.nvmlDeviceGetUUID, handle),
            minor=_optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        )


def _memory(handle: Any) -> Any:
    """The older call counts the driver's reserve as used. A GPU with unified memory answers neither."""
    for version in (pynvml.nvmlMemory_v2, None):
        try:
            return pynvml.nvmlDeviceGetMemoryInfo(handle, version)
        except pynvml.NVMLError as error:
            if version is None and error.value not in UNAVAILABLE:
                raise
    return None


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """What a GPU supports varies by model, driver and virtualisation."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _is_visible(device: Device) -> bool:
    wanted = visible()
    return wanted is None or any(
        name == device.selector or (name.startswith("GPU-") and (device.uuid or "").startswith(name))
        for name in wanted
    )
