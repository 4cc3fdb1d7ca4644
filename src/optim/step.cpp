// A step. The parameters of one group and dtype that have gradients form a batch, which takes two
// launches: a small one that counts their steps and works out their coefficients, and the update.
#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <optional>
#include <utility>

#include <tenslet/settings.hpp>

#include "base/check.hpp"
#include "optim/remainders.hpp"
#include "optim/state.hpp"
#include "runtime/execute.hpp"
#include "runtime/faults.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet::optim {
namespace {

struct Batch {
  Group* group;
  DType dtype;
  /// Otherwise other ranks update them, and this one only counts their steps.
  bool is_own;
  /// Whether their masters are kept as remainders.
  bool is_compact;
  std::vector<Member*> members;
  List gradients;

  template <class Pick>
  List list(const Pick& pick) const {
    List tensors;
    tensors.reserve(members.size());
    for (const Member* member : members) tensors.push_back(std::invoke(pick, *member));
    return tensors;
  }

  /// The update of a compact batch takes two halves of each tensor side by side.
  List part(List tensors, int half) const {
    return is_compact ? halves_of(std::move(tensors), half) : tensors;
  }

  List weights(int half) const { return part(list(&Member::parameter), half); }

  List slot(std::size_t number, int half) const {
    return part(list([&](const Member& member) { return member.slots[number]; }), half);
  }
};

void add_batches(const Optimizer::State& state, Group& group, std::vector<Batch>& batches) {
  require_unchanged(group);
  const Device device = group.steps.device();
  const auto first = std::ssize(batches);
  for (Member& member : group.members) {
    const Tensor& parameter = member.parameter;
    require(parameter.device() == device,
            "{}: a parameter is on {}, but the state is on {}; move it with the optimizer's `to`",
            group.rule->name, parameter.device(), device);
    Tensor gradient = parameter.grad();
    if (!gradient.defined()) continue;
    const Batch kind{&group, parameter.dtype(), state.owns(member),
                     wants_remainders(group, member)};
    auto batch = std::find_if(batches.begin() + first, batches.end(), [&](const Batch& other) {
      return other.dtype == kind.dtype && other.is_own == kind.is_own &&
             other.is_compact == kind.is_compact;
    });
    if (batch == batches.end()) batch = batches.insert(batch, kind);
    if (kind.is_compact && !have_same_steps(gradient, parameter)) {
      gradient =
          empty_strided(parameter.shape(), parameter.strides(), bfloat16, device).copy_(gradient);
    }
    batch->members.push_back(&member);
    batch->gradients.push_back(std::move(gradient));
  }
}

/// Adds one to counts, unless the step is skipped, and returns the number of this step.
Term count_step(ForEachBuilder& builder, const List& counts, const GradientScaling& scaling) {
  const Term count = builder.load(counts);
  const Term next = count + builder.integer(1);
  const std::optional<Term> is_taken = scaling.is_taken(builder);
  builder.store(is_taken ? where(*is_taken, next, count) : next, counts);
  return next;
}

/// Counts the batch's steps, and returns the rule's coefficients as float32 [coefficients,
/// members].
Tensor coefficients_of(const Batch& batch, const GradientScaling& scaling,
                       const Tensor& lr_factor) {
  // The items are the runs of neighbours in the group: usually all of it.
  std::vector<std::int64_t> starts;
  const auto size = std::ssize(batch.members);
  for (std::int64_t at = 0; at < size; ++at) {
    if (at == 0 || batch.members[at] != batch.members[at - 1] + 1) starts.push_back(at);
  }
  starts.push_back(size);
  const auto for_each_run = [&](const auto& view_of_run) {
    List views;
    for (std::size_t run = 0; run + 1 < starts.size(); ++run) {
      views.push_back(view_of_run(starts[run], starts[run + 1]));
    }
    return views;
  };

  const Group& group = *batch.group;
  ForEachBuilder builder(group.rule->name);
  const List counts = for_each_run([&](std::int64_t first, std::int64_t last) {
    const std::int64_t position = batch.members[first] - group.members.data();
    return group.steps.slice(0, position, position + last - first);
  });
  const Term step = builder.as_float(count_step(builder, counts, scaling));
  Term lr = builder.shared(group.lr);
  if (lr_factor.defined()) lr = lr * builder.shared(lr_factor);

  const std::vector<Term> terms = group.rule->coefficients(lr, step);
  // `scale_by_trust` fills in one more.
  const std::int64_t rows = std::ssize(terms) + (group.rule->scales_by_trust ? 1 : 0);
  Tensor coefficients = empty({rows, size}, float32, group.steps.device());
  for (int number = 0; number < std::ssize(terms); ++number) {
    const Tensor row = coefficients.select(0, number);
    builder.store(terms[number], for_each_run([&](std::int64_t first, std::int64_t last) {
                    return row.slice(0, first, last);
                  }));
  }
  builder.run();
  return coefficients;
}

/// One, or of a compact batch one from each half.
std::vector<Element> load_elements(ForEachBuilder& builder, const Batch& batch,
                                   const GradientScaling& scaling, const Tensor& coefficients) {
  std::vector<Term> tables;
  tables.reserve(coefficients.size(0));
  for (std::int64_t row = 0; row < coefficients.size(0); ++row) {
    tables.push_back(builder.table(coefficients.select(0, row)));
  }
  const Term master = batch.dtype != float32 ? builder.load(batch.list(&Member::master)) : Term();
  const Term factor = scaling.factor.defined() ? builder.shared(scaling.factor) : Term();

  std::vector<Element> elements(batch.is_compact ? 2 : 1);
  for (int half = 0; half < std::ssize(elements); ++half) {
    Element& element = elements[half];
    element.weight = builder.load(batch.weights(half));
    element.gradient = builder.load(batch.part(batch.gradients, half));
    if (batch.is_compact) {
      element.weight = add_remainder(element.weight, master, half);
    } else if (batch.dtype != float32) {
      element.weight = master_if_current(master, element.weight, batch.dtype);
    }
    if (scaling.factor.defined()) element.gradient = element.gradient * factor;
    for (std::size_t slot = 0; slot < batch.group->rule->slots.size(); ++slot) {
      element.state.push_back(builder.load(batch.slot(slot, half)));
    }
    element.coefficients = tables;
  }
  return elements;
}

/// Multiplies each rate by |weights|, and makes the last coefficient 1 / |direction|. They stay
/// apart, since their product may be out of range. The direction is computed here and again in the
/// update, which costs less memory and traffic than keeping it.
void scale_by_trust(const Batch& batch, const GradientScaling& scaling,
                    const Tensor& coefficients) {
  const Rule& rule = *batch.group->rule;
  ForEachBuilder measuring(rule.name);
  Element element = load_elements(measuring, batch, scaling, coefficients).front();
  const Term direction = rule.direction(element);
  std::vector<Term> terms;
  for (const Term value : {element.weight, direction}) {
    terms.insert(terms.end(), {value * value, shrunken_square(value), grown_square(value)});
  }
  const Tensor sums = measuring.sums(terms);

  ForEachBuilder builder(rule.name);
  const auto norm_at = [&](int first) {
    const Term plain = builder.load({sums.select(0, first)});
    const Term shrunken = builder.load({sums.select(0, first + 1)});
    return norm_from(plain, shrunken, builder.load({sums.select(0, first + 2)}));
  };
  const Norm weights = norm_at(0);
  const Norm directions = norm_at(3);
  const Term is_scaled = 0 < minimum(weights.root, directions.root);
  const Tensor rates = coefficients.select(0, 0);
  const Term rate = builder.load({rates});
  const Term length = maximum(directions.root * directions.unit, std::numeric_limits<float>::min());
  builder.store(where(is_scaled, rate * weights.root * weights.unit, rate), {rates});
  builder.store(where(is_scaled, 1 / length, 1), {coefficients.select(0, -1)});
  builder.run();
}

void update(const Batch& batch, const GradientScaling& scaling, const Tensor& coefficients) {
  const Rule& rule = *batch.group->rule;
  ForEachBuilder builder(rule.name);
  const std::vector<Element> elements = load_elements(builder, batch, scaling, coefficients);
  const std::optional<Term> is_taken = scaling.is_taken(builder);
  const auto if_taken = [&](Term next, Term last) {
    return is_taken ? where(*is_taken, next, last) : next;
  };
  std::array<Term, 2> masters;
  for (int half = 0; half < std::ssize(elements); ++half) {
    const Element& before = elements[half];
    Element after = before;
    Term direction = rule.direction(after);
    if (rule.scales_by_trust) direction = direction * before.coefficients.back();
    masters[half] = if_taken(before.weight - before.coefficients[0] * direction, before.weight);
    builder.store(masters[half], batch.weights(half));
    for (std::size_t slot = 0; slot < after.state.size(); ++slot) {
      builder.store(if_taken(after.state[slot], before.state[slot]), batch.slot(slot, half));
    }
  }
  if (batch.dtype != float32) {
    builder.store(batch.is_compact ? remainders_of(masters) : masters[0],
                  batch.list(&Member::master));
  }
  builder.run();
}

/// The CPU has thrown before a step is reached. A GPU learns here what the host has yet to be told.
void read_index_fault(std::string_view operation, GradientScaling& scaling) {
  runtime::Context& context = runtime::Context::of(scaling.scalars.device());
  if (!context.backend().defers_faults()) return;
  const Tensor flag = make_tensor(runtime::fault_flag(context));
  scaling.index_fault = scaling.scalars.select(0, 2);
  // No pass fuses a Copy that casts, so the flag, which may lie on the host, is read only once.
  dispatch(operation, ir::Copy{}, {&flag, 1}, {&scaling.index_fault, 1});
}

/// Gives every rank the parameters that each has updated.
void broadcast_updates(const Optimizer::State& state) {
  std::map<int, List> updated;
  for (const Group& group : state.groups) {
    for (const Member& member : group.members) {
      if (member.parameter.grad().defined()) updated[member.owner].push_back(member.parameter);
    }
  }
  for (const auto& [owner, parameters] : updated) state.broadcast(parameters, owner);
}

}  // namespace

GradientScaling step_all(std::span<const Optimizer> optimizers, const StepOptions& options,
                         const Tensor& scale,
                         const std::function<void(const GradientScaling&)>& finalize) {
  const NoGradScope no_grad;
  const std::string_view name = optimizers.front().state().name();
  const Device device = optimizers.front().device();
  const Tensor& lr_factor = options.lr_factor;
  if (lr_factor.defined()) {
    require_float_scalar(name, "lr_factor", lr_factor);
    require(lr_factor.device() == device, "{}: lr_factor is on {}, but the state is on {}", name,
            lr_factor.device(), device);
  }
  std::vector<Batch> batches;
  for (const Optimizer& optimizer : optimizers) {
    for (Group& group : optimizer.state().groups) add_batches(optimizer.state(), group, batches);
  }

  GradientScaling scaling(device);
  if (options.max_grad_norm || scale.defined()) {
    List gradients;
    // Not by batches, which differ from rank to rank, as the norm's last bits then would.
    for (const Optimizer& optimizer : optimizers) {
      for (const Tensor& parameter : optimizer.parameters()) {
        if (Tensor gradient = parameter.grad(); gradient.defined()) {
          gradients.push_back(std::move(gradient));
        }
      }
    }
    scaling = measure(name, std::move(gradients), device, options.max_grad_norm, scale);
  }
  for (const Batch& batch : batches) {
    if (batch.is_own) provide_state(*batch.group, batch.members);
  }

  // Otherwise an error could leave steps counted but not taken, or only some taken.
  std::optional<runtime::Transaction> transaction(std::in_place);
  read_index_fault(name, scaling);
  for (const Batch& batch : batches) {
    const Tensor coefficients = coefficients_of(batch, scaling, lr_factor);
    if (!batch.is_own) continue;
    if (batch.group->rule->scales_by_trust) scale_by_trust(batch, scaling, coefficients);
    update(batch, scaling, coefficients);
  }
  for (const Optimizer& optimizer : optimizers) {
    ForEachBuilder builder(name);
    count_step(builder, {optimizer.steps()}, scaling);
    builder.run();
  }
  if (finalize) finalize(scaling);
  transaction->commit();
  transaction.reset();
  for (const Optimizer& optimizer : optimizers) {
    if (optimizer.state().is_sharded()) broadcast_updates(optimizer.state());
  }
  return scaling;
}

}  // namespace tenslet::optim
