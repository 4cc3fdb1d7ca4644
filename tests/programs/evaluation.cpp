#include "programs/evaluation.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "programs/bounds.hpp"

namespace tenslet::programs {
namespace {

/// Well inside float16's range, which any value or gradient may pass through.
constexpr double largest = 0x1p14;

void require_in_range(Real peak) {
  if (!(peak.value + peak.error < largest)) throw Unbounded();
}

/// A comparison or a rounding that could go either way fails this, unless it is lost in the rest.
void require_sharp(const Array& values) {
  const Real peak = peak_of(values);
  require_in_range(peak);
  const double allowed = is_float(values.dtype()) ? std::max(peak.value / 16, 0x1p-12) : 0;
  if (peak.error > allowed) throw Unbounded();
}

}  // namespace

Evaluation::Record Evaluation::owning(const Array& values) {
  Record record{values};
  if (!is_float(values.dtype())) return record;
  const auto extent = reference::extent_of(values.shape(), values.strides());
  record.memory = std::make_shared<Memory>(Memory{values.data(), std::vector<Sum>(extent)});
  return record;
}

void Evaluation::advance(const Step& step) {
  if (step.input) {
    auto sample =
        std::make_shared<const cases::Sample>(*step.input, 1000 * draw_ + records_.size());
    records_.push_back(owning(sample->array.clone()));
    records_.back().sample = std::move(sample);
    return;
  }
  Arrays operands;
  for (const std::size_t operand : step.operands) operands.push_back(value(operand));
  const Array result = step.operation.expect(operands).front();
  if (step.kind != Kind::compute && step.kind != Kind::write) {
    const auto& memory = records_[step.operands.front()].memory;
    records_.push_back({result, step.kind == Kind::detached ? nullptr : memory});
    return;
  }

  require_sharp(result);
  Arrays saved;
  operands.push_back(result);
  for (const Array& array : operands) saved.push_back(array.clone());
  if (step.kind == Kind::write) {
    const Record& destination = records_[step.operands.front()];
    records_.push_back({destination.value.copy_(result), destination.memory});
  } else {
    records_.push_back(owning(result.clone()));
  }
  records_.back().saved = std::move(saved);
}

void Evaluation::rewind(std::size_t count) {
  while (records_.size() > count) records_.pop_back();
}

void Evaluation::add_gradient(const Record& record, const Array& term) {
  if (!record.memory) return;
  require_in_range(peak_of(term));
  const Shape shape = reference::broadcast(record.value.shape(), term.shape());
  const Array target = record.value.expand(shape);
  // What is broadcast is summed in float32, and so rounded once for all its terms.
  double repeats = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (target.strides()[axis] == 0) repeats *= static_cast<double>(shape[axis]);
  }
  reference::Reader reader(term.expand(shape));
  reference::OffsetIterator walk = target.walk();
  const std::int64_t start = target.data() - record.memory->origin;
  for (std::int64_t left = target.numel(); left > 0; --left) {
    const auto [value, error] = reader.next();
    Sum& sum = record.memory->sums[start + walk.next()];
    sum.total = {sum.total.value + value, sum.total.error + error};
    sum.magnitude += std::abs(value) + error;
    sum.terms += 1;
    sum.roundings += 1 / repeats;
  }
}

Array Evaluation::take_gradient(const Record& record) {
  const DType dtype = record.value.dtype();
  Array gradient(record.value.shape(), float32);
  reference::OffsetIterator walk = record.value.walk();
  const std::int64_t start = record.value.data() - record.memory->origin;
  for (Real& element : std::span(gradient.data(), gradient.numel())) {
    const Sum sum = std::exchange(record.memory->sums[start + walk.next()], {});
    if (sum.magnitude == 0) continue;
    require_in_range({sum.magnitude});
    // Each term may be stored in the dtype, and so may each partial sum, in any order.
    const auto terms = static_cast<double>(sum.terms);
    const double relative =
        (sum.roundings + 1) * reference::roundoff(dtype) + terms * reference::roundoff(float32);
    const double underflow = (terms + sum.roundings) * (dtype == float16 ? 0x1p-25 : 0x1p-126);
    element = {sum.total.value, sum.total.error + relative * sum.magnitude + underflow};
  }
  return gradient;
}

void Evaluation::run_backwards(const Program& program, const Pass& pass) {
  add_gradient(records_[pass.root], value(pass.gradient).to(float32));
  for (std::size_t at = records_.size(); at-- > 0;) {
    const Step& step = program.steps[at];
    const Record& record = records_[at];
    if (step.input && !step.is_leaf && record.memory) take_gradient(record);
    if (record.saved.empty() || !record.memory) continue;
    const Array gradient = take_gradient(record);
    const Real peak = peak_of(gradient);
    if (!step.rule || peak.value + peak.error == 0) continue;
    Arrays operands;
    for (const Array& saved : record.saved) operands.push_back(saved.to(float32));
    const Array result = operands.back();
    operands.pop_back();
    const Arrays terms = step.rule(operands, result, gradient);
    for (std::size_t operand = 0; operand < terms.size(); ++operand) {
      add_gradient(records_[step.operands[operand]], terms[operand]);
    }
  }
}

Arrays Evaluation::finish(const Program& program) {
  for (const Record& record : records_) {
    if (record.memory) std::ranges::fill(record.memory->sums, Sum{});
  }
  for (const Pass& pass : program.passes) run_backwards(program, pass);
  Arrays results;
  for (const std::size_t step : program.results) results.push_back(value(step));
  for (std::size_t at = 0; at < records_.size(); ++at) {
    if (!program.steps[at].is_leaf) continue;
    results.push_back(unrounded(take_gradient(records_[at]), value(at).dtype()));
    if (std::ranges::count(program.updated, at) == 0) continue;
    value(at).copy_(value(at) - results.back() * learning_rate);
  }
  return results;
}

}  // namespace tenslet::programs
