"""The device that a strategy trains on."""

from bot.config.schema import Strategy
from bot.errors import UserError
from kernels.device import Device, DeviceError, open_device


def device_for(strategy: Strategy) -> Device:
    try:
        return open_device(strategy.training.device)
    except DeviceError as error:
        raise UserError(
            f"the device is set to cuda, but {error}. Set training.device to auto or cpu to go without"
        ) from None
