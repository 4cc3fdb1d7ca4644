#include "optim/remainders.hpp"

#include <algorithm>
#include <vector>

#include <tenslet/compact_masters.hpp>

#include "base/check.hpp"

namespace tenslet::optim {
namespace {

using ir::Op;

/// The second half then starts on a whole packet.
constexpr std::int64_t size_multiple = 16;

Term with_integer(Op op, Term term, std::int32_t number) {
  return apply(op, term, term.builder->integer(number));
}

/// A tie that rounds down is 0x8000 away, which is one more than fits.
Term remainder_of(Term master) {
  const Term rounded = apply(Op::round_bf16, master);
  const Term difference = apply(Op::bitcast, master) - apply(Op::bitcast, rounded);
  return with_integer(Op::minimum, difference, 0x7FFF);
}

}  // namespace

void compact_masters(const Optimizer& optimizer) {
  require_eager("compact_masters");
  std::vector<Group>& groups = optimizer.state().groups;
  for (const Group& group : groups) {
    require(std::ranges::none_of(group.members, &Member::has_state),
            "compact_masters: the optimizer has state already; call this before its first step");
  }
  // The update would need more bindings than WebGPU promises.
  if (optimizer.device().kind() == DeviceKind::webgpu) return;
  for (Group& group : groups) group.compacts_masters = true;
}

bool wants_remainders(const Group& group, const Member& member) {
  const Tensor& parameter = member.parameter;
  return group.compacts_masters && !group.rule->scales_by_trust && !group.rule->slots.empty() &&
         parameter.dtype() == bfloat16 && parameter.numel() % size_multiple == 0 &&
         is_dense(parameter);
}

List halves_of(List tensors, int half) {
  for (Tensor& tensor : tensors) {
    const std::int64_t size = tensor.numel() / 2;
    tensor = tensor.detach().as_strided({2 * size}, {1}).slice(0, half * size, (half + 1) * size);
  }
  return tensors;
}

Term add_remainder(Term weight, Term remainders, int half) {
  const Term raised = half == 0 ? with_integer(Op::shift_left, remainders, 16) : remainders;
  const Term bits = apply(Op::bitcast, weight) + with_integer(Op::shift_right, raised, 16);
  // A zero that has replaced another weight could otherwise become NaN.
  return master_if_current(apply(Op::bitcast, bits), weight, bfloat16);
}

Term remainders_of(const std::array<Term, 2>& masters) {
  const Term low = with_integer(Op::bit_and, remainder_of(masters[0]), 0xFFFF);
  return apply(Op::bit_or, low, with_integer(Op::shift_left, remainder_of(masters[1]), 16));
}

Tensor whole_master(const Member& member) {
  Tensor master = empty_state(member.parameter, "cpu");
  ForEachBuilder builder("state_dict");
  const Term remainders = builder.load({member.master.to("cpu")});
  for (const int half : {0, 1}) {
    const Term weight = builder.load({halves_of({member.parameter}, half).front().to("cpu")});
    builder.store(add_remainder(weight, remainders, half), halves_of({master}, half));
  }
  builder.run();
  return master;
}

void set_remainders(const Member& member, const Tensor& master) {
  const Tensor given = empty_state(member.parameter, member.master.device()).copy_(master.detach());
  ForEachBuilder builder("load_state_dict");
  std::array<Term, 2> masters;
  for (const int half : {0, 1}) {
    const Term weight = builder.load(halves_of({member.parameter}, half));
    masters[half] = master_if_current(builder.load(halves_of({given}, half)), weight, bfloat16);
  }
  builder.store(remainders_of(masters), {member.master});
  builder.run();
}

}  // namespace tenslet::optim
