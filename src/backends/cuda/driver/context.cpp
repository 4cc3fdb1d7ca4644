#include "backends/cuda/driver/context.hpp"

namespace tenslet::cuda {

Context::Context(std::shared_ptr<const Driver> driver, CUdevice device)
    : driver_(std::move(driver)), device_(device) {
  const runtime::DriverCall call;
  driver_->retain_context(&handle_, device_);
  runtime::watch_for_exit();
}

Context::~Context() { driver_->release_context.attempt(device_); }

}  // namespace tenslet::cuda
