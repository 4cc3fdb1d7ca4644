#pragma once

#include <stdexcept>

#include <tenslet/export.hpp>

namespace tenslet {

/// The base of every error that Tenslet throws. A call that throws has changed nothing.
class TENSLET_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A shape, dtype, device, index or setting that the call cannot take.
class TENSLET_API ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A subscript that does not fit the tensor's shape, or is of the wrong kind.
class TENSLET_API IndexingError : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

/// A request that makes sense, but that this build or device does not implement.
class TENSLET_API UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// The device has no room. It stays usable.
class TENSLET_API OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

/// A device is absent, or its driver or compiler failed. If it refused a launch, the device is
/// lost.
class TENSLET_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// A file is missing, damaged or cannot be written. The message names it.
class TENSLET_API FileError : public Error {
 public:
  using Error::Error;
};

}  // namespace tenslet
