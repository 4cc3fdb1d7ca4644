#include "backends/webgpu/plan/bindings.hpp"

#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

using runtime::Address;

/// In the order of the enumeration.
constexpr std::array unit_names{"packet", "word", "atomic", "f16"};

Address address_of(const Place& place, const runtime::Launch& launch, std::uintptr_t fault) {
  if (place.kind == Place::Kind::fault) return {.allocation = fault};
  Address address =
      place.kind == Place::Kind::workspace ? launch.workspace : launch.operands[place.operand];
  address.offset += place.offset;
  return address;
}

/// An input can make do with a narrower unit than its own.
bool can_use_binding_of(const Accessor& accessor, const Accessor& owner) {
  return owner.dtype == accessor.dtype &&
         (owner.unit == accessor.unit ||
          (!accessor.is_written && owner.unit != Accessor::Unit::packet));
}

/// The least range that covers two of one allocation.
BufferRange joined(const BufferRange& a, const BufferRange& b) {
  const std::int64_t offset = std::min(a.offset, b.offset);
  return {a.allocation, offset, std::max(a.offset + a.bytes, b.offset + b.bytes) - offset};
}

/// Gives inputs that lie in one allocation one binding, as far as one can span them.
void share_among_inputs(const Step& step, std::vector<BufferRange>& ranges,
                        std::vector<std::size_t>& owners) {
  const std::vector<Accessor>& accessors = step.accessors();
  const auto is_bound_input = [&](std::size_t at) {
    return owners[at] == at && !accessors[at].is_written;
  };
  for (std::size_t at = 0; at < accessors.size(); ++at) {
    for (std::size_t other = 0; other < accessors.size() && is_bound_input(at); ++other) {
      if (other == at || !is_bound_input(other)) continue;
      if (ranges[other].allocation != ranges[at].allocation) continue;
      const BufferRange both = joined(ranges[other], ranges[at]);
      if (both.bytes <= step.target().binding_bytes &&
          can_use_binding_of(accessors[at], accessors[other])) {
        ranges[other] = both;
        std::ranges::replace(owners, at, other);
      }
    }
  }
}

std::string element_type(const Accessor& accessor) {
  switch (accessor.unit) {
    case Accessor::Unit::packet:
      return std::string(packet_type(accessor.dtype));
    case Accessor::Unit::atomic:
      return "atomic<u32>";
    case Accessor::Unit::f16:
      return "f16";
    default:
      return "u32";
  }
}

}  // namespace

Bindings bind_operands(const Step& step, const runtime::Launch& launch, std::uintptr_t fault) {
  const std::vector<Accessor>& accessors = step.accessors();
  Bindings made{.parameters = step.parameters()};
  for (const auto& [parameter, number] : step.scalars()) {
    made.parameters[parameter] = launch.scalars[number];
  }

  std::vector<BufferRange> ranges;
  ranges.reserve(accessors.size());
  for (const Accessor& accessor : accessors) {
    const Address address = address_of(accessor.place, launch, fault);
    const std::int64_t lead = address.offset % binding_alignment;
    // A load of the last packet may reach past the last element.
    ranges.push_back({address.allocation, address.offset - lead,
                      round_up(lead + accessor.bytes, ir::max_alignment)});
  }

  std::vector<std::size_t>& owners = made.binding_layout.owners;
  int bindings = 0;
  for (std::size_t at = 0; at < accessors.size(); ++at) {
    const auto suits = [&](std::size_t other) {
      return accessors[other].is_written && ranges[other].allocation == ranges[at].allocation &&
             ranges[other].offset == ranges[at].offset &&
             can_use_binding_of(accessors[at], accessors[other]);
    };
    std::size_t owner = 0;
    while (owner < accessors.size() && !suits(owner)) ++owner;
    if (owner == accessors.size()) owner = at;
    ranges[owner] = joined(ranges[owner], ranges[at]);
    owners.push_back(owner);
    bindings += owner == at ? 1 : 0;
  }
  // Only at need, since each binding layout is another shader to compile.
  if (bindings > step.target().storage_buffers) share_among_inputs(step, ranges, owners);

  for (std::size_t at = 0; at < accessors.size(); ++at) {
    const Accessor& accessor = accessors[at];
    const std::int64_t lead =
        address_of(accessor.place, launch, fault).offset - ranges[owners[at]].offset;
    made.parameters[accessor.start_parameter] =
        static_cast<std::uint32_t>(lead / size_of(accessor.dtype));
    if (owners[at] != at) continue;
    bool is_writable = false;
    for (std::size_t other = 0; other < accessors.size(); ++other) {
      is_writable |=
          accessors[other].is_written && ranges[other].allocation == ranges[at].allocation;
    }
    made.ranges.push_back(ranges[at]);
    made.binding_layout.are_writable.push_back(is_writable);
  }
  return made;
}

BindingLayout usual_binding_layout(const Step& step) {
  runtime::Launch launch{.workspace = {.allocation = 1}};
  for (const Step::Scalar& scalar : step.scalars()) {
    launch.scalars.resize(std::max<std::size_t>(launch.scalars.size(), scalar.number + 1));
  }
  for (const Accessor& accessor : step.accessors()) {
    while (std::ssize(launch.operands) <= accessor.place.operand) {
      launch.operands.push_back({.allocation = 2 + launch.operands.size()});
    }
  }
  return bind_operands(step, launch, 0).binding_layout;
}

Constants constants_for(const Step& step, const BindingLayout& binding_layout) {
  const std::vector<Accessor>& accessors = step.accessors();
  Constants constants = step.constants();
  std::vector<std::int64_t> bindings(accessors.size());
  std::int64_t count = 0;
  bool uses_f16 = false;
  for (std::size_t at = 0; at < accessors.size(); ++at) {
    if (binding_layout.owners[at] != at) continue;
    const std::string buffer = fmt::format("buffer{}", count);
    constants[buffer + ".access"] = binding_layout.are_writable[count] ? "read_write" : "read";
    constants[buffer + ".element"] = element_type(accessors[at]);
    uses_f16 |= accessors[at].unit == Accessor::Unit::f16;
    bindings[at] = count++;
  }
  for (std::size_t at = 0; at < accessors.size(); ++at) {
    const std::size_t owner = binding_layout.owners[at];
    constants[accessors[at].name + ".binding"] = bindings[owner];
    constants[accessors[at].name + ".unit"] =
        unit_names[static_cast<std::size_t>(accessors[owner].unit)];
  }
  constants["bindings"] = count;
  constants["uses_f16"] = uses_f16;
  return constants;
}

}  // namespace tenslet::webgpu
