"""Chooses the quickest way to fit networks on a device."""

from kernels.arrays import Float32s
from kernels.device import Device
from kernels.nn.cpu_regression import CpuRegression
from kernels.nn.regression import Regression, RegressionSetup, Samples


def fit_networks(device: Device, samples: Samples, setup: RegressionSetup) -> Float32s:
    """Return each member's weights at its best validation. The way depends on neither the members nor their rows."""
    if device.name == "cuda":
        from kernels.nn.cuda_regression import CudaRegression

        if CudaRegression.suits(setup.layout, device):
            return CudaRegression(device, samples, setup).fit()
    elif CpuRegression.suits(setup.layout):
        return CpuRegression(device, samples, setup).fit()
    return Regression(device, samples, setup).fit()
