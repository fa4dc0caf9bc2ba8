/* The headers of the shim's two libraries. Parsing them is most of its build, so it is one translation unit. */
#ifndef KEYWAY_SHIM_LIBRARIES_H
#define KEYWAY_SHIM_LIBRARIES_H

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/SDPBackend.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/COW.h>
#include <keyway/autograd.h>
#include <keyway/compiler.h>
#include <keyway/inspect.h>
#include <keyway/plugin.h>
#include <keyway/random.h>
#include <keyway/shapes.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/profiler/stubs/base.h>
#include <torch/library.h>

/* Where PyTorch's profiler takes a device's activities from its backend. Earlier releases time each call themselves. */
#if __has_include(<torch/csrc/profiler/standalone/privateuse1_profiler.h>) && __has_include(<fmt/format.h>)
#define USE_KINETO
#include <libkineto.h>
#include <output_base.h>
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>
#endif

#endif
