"""The methods that hand elements to a device or to TensorFlow."""

from headrace.dataset.base import DatasetBase


class DeviceMethods(DatasetBase):
    pass
