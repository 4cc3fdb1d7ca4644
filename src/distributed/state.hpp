// What a group is, and how its collectives reach a device.
#pragma once

#include <string_view>

#include <tenslet/distributed.hpp>

#include "runtime/world.hpp"

namespace tenslet::distributed {

struct [[gnu::visibility("hidden")]] Group::State {
  /// Throws ArgumentError unless the tensor is defined, and is where a collective can reach it.
  void require_reachable(std::string_view operation, const Tensor& tensor) const;

  /// Dispatches a Collective, of a group of more than one. The buffer should be new: inside
  /// `compile` it then lies in the arena, and CUDA need not capture the call again at each replay.
  void run(std::string_view operation, const ir::Collective& collective, const Tensor& buffer)
      const;

  /// Null in a group of one.
  runtime::World* world = nullptr;
  Device device{DeviceKind::cpu};
  /// The tokens of Collectives on the CPU, and on `device`.
  Tensor host_token{};
  Tensor device_token{};
};

}  // namespace tenslet::distributed
