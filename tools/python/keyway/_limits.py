"""The ranges of the dtypes."""

from . import _C, _constants

# Bits of the significand's fraction, the exponent of the least normal number, and the greatest number.
_FORMATS = {
    "float64": (52, -1022, (2 - 2**-52) * 2.0**1023),
    "float32": (23, -126, (2 - 2**-23) * 2.0**127),
    "bfloat16": (7, -126, (2 - 2**-7) * 2.0**127),
    "float16": (10, -14, 65504.0),
    "float8_e5m2": (2, -14, 57344.0),
    "float8_e5m2fnuz": (2, -15, 57344.0),
    "float8_e4m3fn": (3, -6, 448.0),
    "float8_e4m3fnuz": (3, -7, 240.0),
}
_PARTS = {_constants.complex64: _constants.float32, _constants.complex128: _constants.float64}


def corresponding_real_dtype(dtype: _constants.dtype) -> _constants.dtype:
    return _PARTS.get(dtype, dtype)


class finfo:
    def __init__(self, dtype: _constants.dtype | None = None) -> None:
        real = corresponding_real_dtype(dtype or _C.default_dtype())
        self.dtype, self.bits = _C.value_text(real), 8 * real.itemsize
        if self.dtype not in _FORMATS:
            raise TypeError(f"finfo needs a floating-point dtype, not {dtype}; iinfo takes integers")
        fraction_bits, least_exponent, self.max = _FORMATS[self.dtype]
        self.min, self.eps = -self.max, 2.0**-fraction_bits
        self.tiny = self.smallest_normal = 2.0**least_exponent
        self.resolution = 10.0 ** (1 - len(str(2**fraction_bits)))


class iinfo:
    def __init__(self, dtype: _constants.dtype) -> None:
        if dtype.is_floating_point or dtype.is_complex or dtype is _constants.bool_:
            raise TypeError(f"iinfo needs an integer dtype, not {dtype}; finfo takes floats")
        self.dtype, self.bits = _C.value_text(dtype), 8 * dtype.itemsize
        self.max = 2 ** (self.bits - dtype.is_signed) - 1
        self.min = -self.max - 1 if dtype.is_signed else 0
