// ForEach. A shader reaches only the buffers that are bound to it, so a dispatch takes as many
// items as the device has bindings for.
#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::webgpu {
namespace {

/// More would outgrow a step's parameters, and take long to compile.
constexpr std::int64_t max_items = 64;
/// The packets that a thread adds up before its workgroup does.
constexpr std::int64_t sum_rounds = 16;

/// How a shader reaches an item. A dispatch has items of one kind, so that few shaders are needed.
enum class Access : std::uint8_t { packets, elements, one_element };

/// Elements [first, end) of an item, which is all of them unless it outgrows a binding.
struct Part {
  std::int64_t item;
  std::int64_t first;
  std::int64_t end;
  /// The number of its first workgroup, among those of all the parts.
  std::int64_t first_group;
  Access access = Access::packets;
};

/// Elements [first, end), in the order of memory, of a view that has no gaps.
View flat(View view, std::int64_t first, std::int64_t end) {
  view.shape = {element_count(view.shape)};
  view.strides = {1};
  narrow(view, 0, first, end);
  return view;
}

/// Gives a step an accessor for a view with one axis.
void add_vector(Step& step, std::string name, View view, Access access, bool is_written = false) {
  if (access == Access::elements) view.alignment = 1;
  Space space;
  space.read(std::move(name), view, {{"column"}}).is_written = is_written;
  if (access == Access::one_element) space.use_single_elements();
  step.add_accessor(space, space.operands.front());
}

class ForEachPlanner {
 public:
  ForEachPlanner(const ir::ForEach& each, const Planning& planning)
      : each_(each),
        planning_(planning),
        lists_((std::ssize(planning.inputs) - each.tables) / each.items),
        results_(std::ssize(each.body.results)),
        rounds_(each.sums ? sum_rounds : 1) {}

  void add_steps() {
    std::vector<Part> parts = cut_items();
    if (each_.sums) {
      const std::int64_t floats = first_groups_.back() * round_up(results_, 4);
      require_bindable("for_each", "partial sums", 4 * floats, planning_.target);
      shares_ = planning_.plan.scratch(float32, {floats});
    }
    // Whether an output is an input too is known only at launch, so each may need its own binding.
    const std::int64_t spare =
        planning_.target.storage_buffers - each_.tables - (each_.sums ? 1 : 0);
    const std::int64_t most =
        std::clamp<std::int64_t>(spare / (lists_ + (each_.sums ? 0 : results_)), 1, max_items);
    std::ranges::stable_sort(parts, {}, &Part::access);
    for (auto first = parts.begin(); first != parts.end();) {
      const auto end = std::ranges::upper_bound(first, first + std::min(most, parts.end() - first),
                                                first->access, {}, &Part::access);
      add_parts({first, end});
      first = end;
    }
    for (std::int64_t at = 0; each_.sums && at < each_.items; at += max_items) {
      add_totals(at, std::min<std::int64_t>(at + max_items, each_.items));
    }
  }

 private:
  /// A part's share of each list that is read, and then of each that is written.
  std::vector<View> views_of(const Part& part) const {
    std::vector<View> views;
    const auto add = [&](std::span<const View> lists) {
      for (std::int64_t at = part.item; at < std::ssize(lists); at += each_.items) {
        views.push_back(flat(lists[at], part.first, part.end));
      }
    };
    add(planning_.inputs.subspan(each_.tables));
    if (!each_.sums) add(planning_.outputs);
    return views;
  }

  Access access_for(const Part& part) const {
    const auto has_packets = [](const View& view) {
      return view.shape[0] % 4 == 0 &&
             std::cmp_greater_equal(view.alignment, 4 * size_of(view.dtype));
    };
    if (part.end - part.first == 1) return Access::one_element;
    return std::ranges::all_of(views_of(part), has_packets) ? Access::packets : Access::elements;
  }

  std::vector<Part> cut_items() {
    const std::int64_t longest = planning_.target.operand_bytes() / 4;
    std::vector<Part> parts;
    first_groups_ = {0};
    for (std::int64_t item = 0; item < each_.items; ++item) {
      const View& any =
          lists_ > 0 ? planning_.inputs[each_.tables + item] : planning_.outputs[item];
      const std::int64_t size = element_count(any.shape);
      std::int64_t group = first_groups_.back();
      for (std::int64_t first = 0; first < size; first += longest) {
        Part& part = parts.emplace_back(Part{item, first, std::min(first + longest, size), group});
        part.access = access_for(part);
        group += groups_of(part);
      }
      first_groups_.push_back(group);
    }
    return parts;
  }

  std::int64_t groups_of(const Part& part) const {
    return ceil_div(part.end - part.first, 4 * rounds_ * max_threads);
  }

  void add_parts(std::span<const Part> parts) const {
    Step& step = add_step("for_each", "for_each.wgsl", {}, planning_);
    for (int table = 0; table < each_.tables; ++table) {
      add_vector(step, fmt::format("input{}_0", table), planning_.inputs[table],
                 Access::one_element);
      step.add_parameter(numbered("pitch", table), planning_.inputs[table].strides[0]);
    }
    std::int64_t groups = 0;
    for (std::size_t at = 0; at < parts.size(); ++at) {
      const Part& part = parts[at];
      for (std::int64_t list = 0; const View& view : views_of(part)) {
        const bool is_written = list >= lists_;
        add_vector(step,
                   is_written ? fmt::format("output{}_{}", list - lists_, at)
                              : fmt::format("input{}_{}", each_.tables + list, at),
                   view, part.access, is_written);
        ++list;
      }
      step.add_parameter(numbered("number", at), part.item);
      step.add_parameter(numbered("first", at), groups);
      step.add_parameter(numbered("size", at), part.end - part.first);
      if (each_.sums) step.add_parameter(numbered("share", at), part.first_group);
      groups += groups_of(part);
    }
    if (each_.sums) add_vector(step, "shares", shares_, Access::packets, true);
    const std::int64_t inputs = each_.tables + lists_;
    step.define("items", std::ssize(parts));
    step.define("inputs", inputs);
    step.define("tables", each_.tables);
    step.define("results", results_);
    step.define("sums", each_.sums);
    step.define("rounds", rounds_);
    add_expression(step, each_.body, false, static_cast<int>(inputs));
    // A thread visits the operands of one item, and not of all.
    step.set_packets_per_thread(0);
    step.set_main_loop_work(
        static_cast<double>(rounds_ * max_threads) *
        (static_cast<double>(lists_ + results_) * packet_access_work +
         static_cast<double>(each_.body.code.size()) * packet_instruction_work));
    step.set_grid(groups, max_threads, each_.sums ? sum_bytes() : 0);
  }

  /// Of items [first, end).
  void add_totals(std::int64_t first, std::int64_t end) const {
    Step& step = add_step("for_each_sums", "for_each_sums.wgsl", {}, planning_);
    add_vector(step, "shares", shares_, Access::packets);
    for (std::int64_t result = 0; result < results_; ++result) {
      add_vector(step, numbered("output", result), flat(planning_.outputs[result], first, end),
                 Access::one_element, true);
    }
    for (std::int64_t item = first; item <= end; ++item) {
      step.add_parameter(numbered("first", item - first), first_groups_[item]);
    }
    step.define("items", end - first);
    step.define("results", results_);
    step.set_grid(end - first, max_threads, sum_bytes());
  }

  std::int64_t sum_bytes() const { return 16 * packets_in(results_) * max_threads; }

  const ir::ForEach& each_;
  const Planning& planning_;
  std::int64_t lists_;
  std::int64_t results_;
  std::int64_t rounds_;
  /// Of each item, and then the number of all.
  std::vector<std::int64_t> first_groups_;
  /// With sums: for each workgroup, its share of each.
  View shares_;
};

}  // namespace

void add_steps(const ir::ForEach& each, const Planning& planning) {
  ForEachPlanner(each, planning).add_steps();
}

}  // namespace tenslet::webgpu
