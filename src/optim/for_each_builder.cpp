#include "optim/for_each_builder.hpp"

#include <algorithm>
#include <limits>

#include "base/shape.hpp"
#include "runtime/overlap.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet::optim {
namespace {

/// Squares overflow from 2^64 on.
constexpr double shrinking = 0x1p-80;
/// The least that is shrunk: too little to show in the sum, and enough that no square is subnormal,
/// which processors are slow on.
constexpr double least_shrunk = 0x1p20;
/// From here up, even 2^32 squares that were flushed to zero would not show in a sum.
constexpr double least_sound_sum = 0x1p-70;
/// Keeps such a sum finite, and gives the least float a normal square.
constexpr double growing = 0x1p90;

std::int64_t signed_size(std::size_t size) { return static_cast<std::int64_t>(size); }

void append(List& operands, const List& list, std::pair<std::size_t, std::size_t> run) {
  operands.insert(operands.end(), list.begin() + signed_size(run.first),
                  list.begin() + signed_size(run.second));
}

}  // namespace

Term ForEachBuilder::load(List list) { return add_input({.tensors = std::move(list)}); }

Term ForEachBuilder::table(const Tensor& values) {
  return add_input({.tensors = {values}, .is_table = true});
}

Term ForEachBuilder::shared(const Tensor& value) {
  return add_input({.tensors = {value.detach().reshape({})}, .is_table = true, .is_shared = true});
}

Term ForEachBuilder::add_input(Input input) {
  const ir::Type type = ir::type_of(input.tensors.front().dtype());
  inputs_.push_back(std::move(input));
  return {this, expr_.input(static_cast<int>(inputs_.size()) - 1, type)};
}

Term ForEachBuilder::number(double value) {
  return add_scalar(ir::word(static_cast<float>(value)), ir::Type::f32);
}

Term ForEachBuilder::integer(std::int32_t value) {
  return add_scalar(ir::word(value), ir::Type::i32);
}

Term ForEachBuilder::add_scalar(ir::Word bits, ir::Type type) {
  scalars_.push_back(bits);
  return {this, expr_.scalar(static_cast<int>(scalars_.size()) - 1, type)};
}

Term ForEachBuilder::apply(ir::Op op, Term a, Term b, Term c) {
  return {this, expr_.apply(op, a.value, b.value, c.value)};
}

Term ForEachBuilder::as_float(Term term) {
  return expr_.code[term.value].type == ir::Type::f32 ? term : apply(ir::Op::convert, term);
}

void ForEachBuilder::store(Term term, List list) {
  expr_.results.push_back(term.value);
  outputs_.push_back(std::move(list));
}

void ForEachBuilder::run() {
  const Body body = body_for(expr_.results);
  for (const auto& [first, last] : runs()) {
    List outputs;
    for (const List& list : outputs_) append(outputs, list, {first, last});
    // A Map can be fused with its neighbours.
    if (last - first == 1) {
      dispatch(operation_, ir::Map{body.expr}, inputs_of(body, first), outputs, scalars_);
    } else {
      dispatch(operation_, ir::ForEach{body.expr, static_cast<int>(last - first), body.tables},
               inputs_of(body, {first, last}), outputs, scalars_);
    }
  }
}

Tensor ForEachBuilder::sums(const std::vector<Term>& terms) {
  std::vector<ir::Value> results(terms.size());
  std::ranges::transform(terms, results.begin(), &Term::value);
  const Body body = body_for(results);
  const List& items = *lists().front();
  Tensor totals = empty({std::ssize(terms), std::ssize(items)}, float32, items.front().device());

  for (const auto& [first, last] : runs()) {
    const Tensor part = totals.slice(1, signed_size(first), signed_size(last));
    List outputs;
    for (int row = 0; row < std::ssize(terms); ++row) outputs.push_back(part.select(0, row));
    if (is_flat(first)) {
      const ir::ForEach each{body.expr, static_cast<int>(last - first), body.tables, true};
      dispatch(operation_, each, inputs_of(body, {first, last}), outputs, scalars_);
      continue;
    }
    for (std::size_t row = 0; row < terms.size(); ++row) {
      const Body alone = body_for({&results[row], 1});
      const Tensor total = outputs[row].squeeze(0);
      dispatch(operation_, ir::Reduce{ir::Reduce::Kind::sum, items[first].rank(), alone.expr},
               inputs_of(alone, first), {&total, 1}, scalars_);
    }
  }
  return totals;
}

ForEachBuilder::Body ForEachBuilder::body_for(std::span<const ir::Value> results) const {
  const std::vector<ir::Instruction>& code = expr_.code;
  std::vector<bool> is_live(code.size());
  for (const ir::Value result : results) is_live[result] = true;
  for (std::size_t at = code.size(); at-- > 0;) {
    for (int number = 0; is_live[at] && number < ir::arity(code[at].op); ++number) {
      is_live[code[at].arguments[number]] = true;
    }
  }

  Body body;
  for (std::size_t at = 0; at < code.size(); ++at) {
    if (!is_live[at] || code[at].op != ir::Op::input) continue;
    const Input& input = inputs_[code[at].immediate];
    body.inputs.insert(input.is_table ? body.inputs.begin() + body.tables++ : body.inputs.end(),
                       &input);
  }
  std::vector<ir::Value> renamed(code.size());
  for (std::size_t at = 0; at < code.size(); ++at) {
    if (!is_live[at]) continue;
    ir::Instruction instruction = code[at];
    if (instruction.op == ir::Op::input) {
      const auto input = std::ranges::find(body.inputs, &inputs_[instruction.immediate]);
      instruction.immediate = static_cast<ir::Word>(input - body.inputs.begin());
    }
    for (int number = 0; number < ir::arity(instruction.op); ++number) {
      instruction.arguments[number] = renamed[instruction.arguments[number]];
    }
    renamed[at] = body.expr.emit(instruction);
  }
  for (const ir::Value result : results) body.expr.results.push_back(renamed[result]);
  return body;
}

std::vector<const List*> ForEachBuilder::lists() const {
  std::vector<const List*> all;
  all.reserve(inputs_.size() + outputs_.size());
  for (const Input& input : inputs_) {
    if (!input.is_table) all.push_back(&input.tensors);
  }
  for (const List& output : outputs_) all.push_back(&output);
  return all;
}

std::vector<ForEachBuilder::Run> ForEachBuilder::runs() const {
  std::vector<Run> found;
  bool is_open = false;
  const std::size_t items = lists().front()->size();
  for (std::size_t item = 0; item < items; ++item) {
    const bool may_share = is_flat(item);
    if (!is_open || !may_share || !have_same_dtypes(item - 1, item)) found.emplace_back(item, item);
    ++found.back().second;
    is_open = may_share;
  }
  return found;
}

bool ForEachBuilder::is_flat(std::size_t item) const {
  const std::vector<const List*> all = lists();
  const Tensor& leader = (*all.front())[item];
  const auto follows = [&](const List* list) { return have_same_steps(leader, (*list)[item]); };
  return view_of(leader).storage->context().backend().runs_for_each() && leader.numel() > 0 &&
         is_dense(leader) && std::ranges::all_of(all, follows);
}

bool ForEachBuilder::have_same_dtypes(std::size_t a, std::size_t b) const {
  return std::ranges::all_of(
      lists(), [&](const List* list) { return (*list)[a].dtype() == (*list)[b].dtype(); });
}

List ForEachBuilder::inputs_of(const Body& body, Run run) {
  const auto [first, last] = run;
  List operands;
  for (const Input* input : body.inputs) {
    const Tensor& front = input->tensors.front();
    if (input->is_shared) {
      operands.push_back(front.expand({signed_size(last - first)}));
    } else if (input->is_table) {
      operands.push_back(front.slice(0, signed_size(first), signed_size(last)));
    } else {
      append(operands, input->tensors, run);
    }
  }
  return operands;
}

List ForEachBuilder::inputs_of(const Body& body, std::size_t item) const {
  const Shape& shape = (*lists().front())[item].shape();
  List operands;
  for (const Input* input : body.inputs) {
    const Tensor& front = input->tensors.front();
    if (input->is_table) {
      const Tensor value = input->is_shared ? front : front.select(0, signed_size(item));
      operands.push_back(value.expand(shape));
    } else {
      operands.push_back(input->tensors[item]);
    }
  }
  return operands;
}

Term apply(ir::Op op, TermOrNumber a, TermOrNumber b) {
  ForEachBuilder& builder = a.term.builder != nullptr ? *a.term.builder : *b.term.builder;
  const Term first = a.in(builder);
  return builder.apply(op, first, b.in(builder));
}

Term is_finite(Term a) { return apply(ir::Op::less_equal, a, std::numeric_limits<float>::max()); }

Term shrunken_square(Term a) {
  const Term shrunk = maximum(apply(ir::Op::abs, a), least_shrunk) * shrinking;
  return shrunk * shrunk;
}

Term grown_square(Term a) {
  const Term grown = a * growing;
  return grown * grown;
}

Norm norm_from(Term plain, Term shrunken, Term grown) {
  const Term is_small = plain < least_sound_sum;
  const Term is_in_range = is_finite(plain);
  return {.root = sqrt(where(is_small, grown, where(is_in_range, plain, shrunken))),
          .unit = where(is_small, 1 / growing, where(is_in_range, 1, 1 / shrinking))};
}

bool is_dense(const Tensor& tensor) {
  const ir::Operand& layout = view_of(tensor).layout;
  const auto element_bytes = static_cast<std::int64_t>(size_of(layout.dtype));
  return layout.extent_bytes() == element_count(layout.shape) * element_bytes &&
         !runtime::overlaps_itself(layout);
}

bool have_same_steps(const Tensor& a, const Tensor& b) {
  const ir::Operand& first = view_of(a).layout;
  const ir::Operand& second = view_of(b).layout;
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (first.shape[axis] > 1 && first.strides[axis] != second.strides[axis]) return false;
  }
  return true;
}

}  // namespace tenslet::optim
