#pragma once

#include <tenslet/compile.hpp>
#include <tenslet/convolution.hpp>
#include <tenslet/convolution_layers.hpp>
#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>
#include <tenslet/error.hpp>
#include <tenslet/interop.hpp>
#include <tenslet/io.hpp>
#include <tenslet/memory.hpp>
#include <tenslet/nn.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/optim.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/shape.hpp>
#include <tenslet/stream.hpp>
#include <tenslet/tensor.hpp>
