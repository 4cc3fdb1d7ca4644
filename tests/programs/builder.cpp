#include "programs/builder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tenslet::programs {
namespace {

/// Operands are kept below this, so that no one step can overflow float16.
constexpr double tame = 8;

std::vector<std::size_t> steps_of(const Values& values) {
  std::vector<std::size_t> steps;
  for (const Value& value : values) steps.push_back(value.step);
  return steps;
}

}  // namespace

Builder::Builder(std::uint64_t seed) : random_(seed) {
  program_.seed = seed;
  program_.path = one_of({KernelPath::sm90, KernelPath::sm90, KernelPath::mma, KernelPath::simt});
  usual_dtype_ = one_of({float32, float32, float16, bfloat16});
  has_leaves_ = !one_in(4);
  overwrites_saved_ = one_in(8);

  Shape shape;
  for (std::int64_t rank = one_of({0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5}); rank > 0; --rank) {
    const std::int64_t room = 1000 / std::max<std::int64_t>(reference::count_of(shape), 1);
    shape.insert(0, size(room));
  }
  const Value first = input({shape, float_dtype()});
  if (memory_of(first).has_history || program_.steps[0].kind == Kind::captured) return;
  if (first.rank() == 0 || one_in(2)) return;
  const std::int64_t start = below(first.size(0) + 1);
  view(first, {fmt::format("rows from {}", start), [=](auto& x) { return x[0].slice(0, start); }},
       Kind::alias);
  memory_of(first).is_shared = true;
}

void Builder::attempt(void (*family)(Builder&)) {
  const std::vector<Facts> before = facts_;
  try {
    family(*this);
  } catch (const Unbounded&) {
    facts_ = before;
    evaluation_.rewind(facts_.size());
    while (program_.steps.size() > facts_.size()) program_.steps.pop_back();
  }
}

std::int64_t Builder::below(std::int64_t limit) {
  return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(limit));
}

std::int64_t Builder::size(std::int64_t most) {
  if (one_in(40)) return 0;
  const std::int64_t drawn =
      one_in(2) ? between(1, 7) : one_of({8, 8, 9, 15, 16, 16, 17, 24, 32, 33, 63, 64, 64, 130});
  return drawn <= most ? drawn : between(1, std::clamp<std::int64_t>(most, 1, 4));
}

int Builder::axis_of(const Value& x) { return static_cast<int>(between(-x.rank(), x.rank() - 1)); }

DType Builder::float_dtype() {
  return one_in(6) ? one_of({float32, float16, bfloat16}) : usual_dtype_;
}

cases::Layout Builder::layout(const Shape& shape, bool may_repeat) {
  if (shape.empty() || one_in(2)) return one_in(4) ? cases::shifted() : cases::dense();
  if (may_repeat && one_in(8)) return cases::repeated(static_cast<int>(below(shape.size())));
  cases::Layout plain = one_of({cases::dense(), cases::padded(), cases::odd_pitch(),
                                cases::stepped(), cases::column_major()});
  if (one_in(2)) return plain;
  return cases::transposed(plain, static_cast<int>(below(shape.size())), -1);
}

Value Builder::value(std::size_t step) const {
  const Array& array = evaluation_.value(step);
  return {step, array.shape(), array.dtype()};
}

Value Builder::add(Step step, const Values& operands) {
  step.operands = steps_of(operands);
  const std::size_t position = facts_.size();
  evaluation_.advance(step);
  Facts facts{.owner = position};
  if (!step.input && step.kind != Kind::compute) {
    const Facts& viewed = facts_[step.operands.front()];
    facts.owner = viewed.owner;
    facts.is_protected = viewed.is_protected;
  }
  facts_.push_back(facts);
  program_.steps.push_back(std::move(step));
  Value result = value(position);
  if (result.numel() > most_elements) throw Unbounded();
  return result;
}

Value Builder::input(cases::Input input, bool may_be_leaf) {
  if (reference::count_of(input.shape) > most_elements) throw Unbounded();
  const bool is_leaf = has_leaves_ && may_be_leaf && is_float(input.dtype) && !one_in(4);
  input.layout = layout(input.shape, !is_leaf);
  // Whole numbers make exact ties and zeros, where the derivatives are a matter of convention.
  if (!input.values && is_float(input.dtype) && one_in(5)) input.values = cases::integers(-2, 2);
  // New values are copied over what is captured, which would turn a bool's guard bytes into ones.
  const Kind kind = input.dtype != bool_ && one_in(3) ? Kind::captured : Kind::argument;
  const cases::Program label{to_string(input), [](auto& x) { return x; }};
  Value made = add({.kind = kind, .operation = label, .input = input, .is_leaf = is_leaf}, {});
  Facts& facts = memory_of(made);
  facts.has_history = is_leaf;
  facts.is_shared = kind == Kind::captured;
  facts.is_sealed = input.layout.name == "repeated";
  return made;
}

Value Builder::pick() {
  const auto count = static_cast<std::int64_t>(facts_.size());
  return value(one_in(3) ? below(count) : count - 1);
}

Value Builder::tamed(const Value& x) {
  const double peak = peak_of(evaluation_.value(x.step)).value;
  if (!is_arithmetic(x.dtype)) return tamed(cast(*this, x, int32));
  return peak <= tame ? x : scaled(*this, x, std::exp2(-std::floor(std::log2(peak))));
}

Value Builder::any() {
  Value x = pick();
  // An empty value would otherwise make all that follows empty.
  if (x.numel() == 0 && one_in(2)) x = pick();
  return tamed(one_in(4) ? random_view(*this, x) : x);
}

Value Builder::any_float() {
  const Value x = any();
  return is_float(x.dtype) ? x : cast(*this, x, float_dtype());
}

Value Builder::any_float(int least, int most) {
  Value x = any_float();
  while (x.rank() < least) x = split(*this, x);
  if (x.rank() <= most) return x;
  if (x.numel() == 0) throw Unbounded();
  return fitted(*this, x, x.shape.slice(x.rank() - most, x.rank()));
}

Value Builder::shaped(const Shape& shape, DType dtype) {
  const Value x = value(below(std::ssize(facts_)));
  // A part that is mostly repeats would test little.
  const bool is_ample = x.numel() > 0 && 4 * x.numel() >= reference::count_of(shape);
  if (!is_ample || one_in(2)) return input({shape, dtype});
  return cast(*this, fitted(*this, tamed(x), shape), dtype);
}

Shape Builder::partner_shape(Shape shape, bool may_grow) {
  if (one_in(3)) shape = shape.slice(static_cast<int>(below(shape.size() + 1)), shape.size());
  for (std::int64_t& extent : shape) {
    if (extent == 1 && may_grow && one_in(2)) {
      extent = size(9);
    } else if (one_in(6)) {
      extent = 1;
    }
  }
  return shape;
}

Value Builder::partner(const Shape& shape, bool may_grow) {
  const Shape drawn = partner_shape(shape, may_grow);
  return shaped(drawn, float_dtype());
}

Value Builder::constant(const Shape& shape, DType dtype, cases::Values values) {
  Value made = input({.shape = shape, .dtype = dtype, .values = std::move(values)}, false);
  seal(made);
  return made;
}

Value Builder::indices(const Shape& shape, cases::Values values) {
  return constant(shape, one_of({int32, int64}), std::move(values));
}

bool Builder::has_history(const Value& x) {
  for (std::size_t at = x.step; at != facts_[at].owner; at = program_.steps[at].operands.front()) {
    if (program_.steps[at].kind == Kind::detached) return false;
  }
  return memory_of(x).has_history;
}

bool Builder::is_writable(const Value& x) {
  const Facts& memory = memory_of(x);
  if (program_.steps[facts_[x.step].owner].is_leaf) return false;
  const Array& array = evaluation_.value(x.step);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (array.strides()[axis] == 0 && x.size(axis) > 1) return false;
  }
  return !facts_[x.step].is_protected && !memory.is_sealed && is_arithmetic(x.dtype) &&
         (!memory.is_saved || overwrites_saved_) && peak_of(array).value <= tame;
}

Value Builder::destination() {
  Value x = pick();
  if (!is_writable(x)) x = pick();
  if (!is_writable(x)) x = scaled(*this, tamed(x), -1);
  if (!one_in(3)) x = random_view(*this, x);
  if (!is_writable(x)) throw Unbounded();
  return x;
}

Value Builder::source_for(const Value& destination, const Value& source) {
  if (!memory_of(destination).is_shared || !has_history(source)) return source;
  const cases::Program detach{"detach", [](const Tensors& x) { return x[0].detach(); },
                              [](const Arrays& x) { return x[0]; }};
  return view(source, detach, Kind::detached);
}

Value Builder::view(const Value& x, cases::Program operation, Kind kind) {
  Value made = add({.kind = kind, .operation = std::move(operation)}, {x});
  if (kind == Kind::detached) protect(made);
  return made;
}

void Builder::note_saved(const Values& operands) {
  for (const Value& operand : operands) memory_of(operand).is_saved = true;
}

Value Builder::compute(const Values& operands, cases::Program operation, Rule rule, Saves saves) {
  const bool brings_history =
      std::ranges::any_of(operands, [&](auto& x) { return has_history(x); });
  Value made = add({Kind::compute, std::move(operation), {}, std::move(rule)}, operands);
  if (!brings_history || !is_float(made.dtype)) return made;
  memory_of(made).has_history = true;
  if (saves == Saves::values) note_saved(operands);
  if (saves == Saves::values) note_saved({made});
  return made;
}

void Builder::write(const Values& operands, cases::Program operation, Rule rule, Saves saves) {
  const Value& target = operands.front();
  // Making the other operands may have changed this.
  if (!is_writable(target)) throw Unbounded();
  const bool brings_history =
      std::ranges::any_of(operands, [&](auto& x) { return has_history(x); });
  add({Kind::write, std::move(operation), {}, std::move(rule)}, operands);
  program_.may_refuse = program_.may_refuse || memory_of(target).is_saved;
  if (!brings_history || !is_float(target.dtype)) return;
  memory_of(target).has_history = true;
  for (const Value& operand : operands) {
    // An operand that this very step overwrites has to be copied by the library.
    const bool is_overwritten = &memory_of(operand) == &memory_of(target);
    if (saves == Saves::values && !is_overwritten) note_saved({operand});
  }
}

/// Each step that nothing reads, the owner of whatever was written, and a few others, which then
/// cannot be fused away.
void Builder::choose_results() {
  std::vector<bool> is_result(facts_.size(), true);
  for (const Step& step : program_.steps) {
    for (const std::size_t operand : step.operands) is_result[operand] = one_in(12);
  }
  for (std::size_t at = 0; at < facts_.size(); ++at) {
    const std::size_t owner = facts_[at].owner;
    if (program_.steps[at].kind != Kind::write) continue;
    if (std::optional<cases::Input>& input = program_.steps[owner].input) input->is_written = true;
    is_result[owner] = is_result[owner] || !one_in(3);
  }
  for (std::size_t at = 0; at < facts_.size(); ++at) {
    if (is_result[at]) program_.results.push_back(at);
  }
}

Program Builder::finish() {
  choose_results();
  const std::size_t most_passes = one_in(3) ? 2 : 1;
  for (std::size_t at = program_.results.size(); at > 0; --at) {
    const Value root = value(program_.results[at - 1]);
    if (!has_history(root) || program_.passes.size() == most_passes) continue;
    program_.passes.push_back({root.step, input({root.shape, root.dtype}, false).step});
    try {
      evaluation_.finish(program_);
    } catch (const Unbounded&) {
      program_.passes.pop_back();
    }
  }
  for (std::size_t at = 0; at < facts_.size(); ++at) {
    std::optional<cases::Input>& input = program_.steps[at].input;
    if (!input || !program_.steps[at].is_leaf || facts_[at].is_sealed || one_in(2)) continue;
    program_.updated.push_back(at);
    input->is_written = true;
  }
  return std::move(program_);
}

}  // namespace tenslet::programs
