// ForEach: as many items to a launch as a kernel's parameters have room for.
#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

constexpr int threads = 256;
/// What each thread keeps in flight of all its inputs together.
constexpr int bytes_in_flight = 128;
constexpr int max_unroll = 4;
/// Kernels have room for 16, 64, 256... items, so that few are compiled, and yet the launch of a
/// few items does not carry the parameters of hundreds.
constexpr int min_capacity = 16;
constexpr int capacity_growth = 4;

int bytes_of(const View& view) { return static_cast<int>(size_of(view.dtype)); }

/// One of each list's views.
std::vector<View> heads_of(std::span<const View> lists, int items) {
  std::vector<View> heads;
  for (std::size_t at = 0; at < lists.size(); at += items) heads.push_back(lists[at]);
  return heads;
}

std::string type_list(std::span<const View> views) {
  std::string names;
  for (const View& view : views) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", type_name(view.dtype));
  }
  return fmt::format("TypeList<{}>", names);
}

Place place_of_element(const View& table, int item) {
  Place place = table.place;
  place.offset += item * table.strides[0] * bytes_of(table);
  return place;
}

class Planner {
 public:
  Planner(const ir::ForEach& each, const Planning& planning)
      : each_(each),
        plan_(planning.plan),
        tables_(planning.inputs.first(each.tables)),
        inputs_(planning.inputs.subspan(each.tables)),
        outputs_(each.sums ? std::span<const View>() : planning.outputs),
        sums_(each.sums ? planning.outputs : std::span<const View>()) {
    const std::vector<View> inputs = heads_of(inputs_, each.items);
    const std::vector<View> outputs = heads_of(outputs_, each.items);
    lists_ = inputs.size() + outputs.size();

    int widest = 2;
    int input_bytes = 0;
    for (const View& output : outputs) widest = std::max(widest, bytes_of(output));
    for (const View& input : inputs) {
      widest = std::max(widest, bytes_of(input));
      input_bytes += bytes_of(input);
    }
    const int width = ir::max_alignment / widest;
    const auto unroll = static_cast<int>(std::bit_floor(static_cast<unsigned>(
        std::clamp(bytes_in_flight / std::max(width * input_bytes, 1), 1, max_unroll))));
    chunk_ = std::int64_t{threads} * width * unroll;

    while (capacity_ < each.items) capacity_ *= capacity_growth;
    capacity_ = std::min(capacity_, most_items());
    definitions_ = print_expr("Expr", each.body, outputs) +
                   fmt::format("using Kernel = ForEach<Expr, {}, {}, {}, {}, {}, {}, {}, {}>;",
                               type_list(tables_), type_list(inputs), type_list(outputs),
                               sums_.size(), capacity_, threads, width, unroll);
  }

  void add_steps() {
    for (int first = 0; first < each_.items; first += capacity_) {
      add_launch(first, std::min(capacity_, each_.items - first));
    }
  }

 private:
  /// How many fit in `ForEach::Parameters`.
  int most_items() const {
    const std::size_t tables = 16 * std::max<std::size_t>(tables_.size(), 1);
    const std::size_t scalars = sizeof(ir::Word) * std::max(each_.body.scalar_count(), 1);
    // The partial sums' address, the end of the chunks, and padding.
    const std::size_t rest = 8 + 4 + 4;
    const std::size_t item = 8 + 8 * lists_ + 4;
    return static_cast<int>((Parameters::capacity - tables - scalars - rest) / item);
  }

  std::int64_t size_of_item(int item) const {
    return element_count((each_.sums ? inputs_ : outputs_)[item].shape);
  }

  void add_launch(int first, int count) {
    std::vector<std::int64_t> chunks{0};
    for (int item = first; item < first + count; ++item) {
      chunks.push_back(chunks.back() + ceil_div(size_of_item(item), chunk_));
    }
    const std::int64_t blocks = chunks.back();
    chunks.resize(capacity_ + 1, blocks);

    Step step{.name = each_.sums ? "for_each_sum" : "for_each",
              .header = "for_each.cuh",
              .definitions = definitions_,
              .grid = {blocks, 1, 1},
              .threads = threads};
    add_tables(step.parameters, first);
    const Place partials = plan_.scratch(float32, {blocks * std::ssize(sums_)}).place;
    if (each_.sums) {
      step.parameters.add_address(partials);
    } else {
      add_zeros(step.parameters, 1);
    }
    for (int item = first; item < first + count; ++item) add_item(step.parameters, item);
    add_zeros(step.parameters, (capacity_ - count) * (1 + lists_));
    add_chunks(step.parameters, chunks);
    step.parameters.add_scalars(each_.body.scalar_count());
    plan_.steps.push_back(std::move(step));
    if (each_.sums) add_totals(first, count, partials, chunks);
  }

  void add_totals(int first, int count, const Place& partials,
                  std::span<const std::int64_t> chunks) {
    Step step{.name = "for_each_totals",
              .header = "for_each.cuh",
              .definitions = fmt::format("using Kernel = ForEachTotals<{}, {}, {}>;", sums_.size(),
                                         capacity_, threads),
              .grid = {count, std::ssize(sums_), 1},
              .threads = threads};
    step.parameters.add_address(partials);
    for (const View& totals : sums_) step.parameters.add_address(place_of_element(totals, first));
    add_chunks(step.parameters, chunks);
    plan_.steps.push_back(std::move(step));
  }

  void add_tables(Parameters& parameters, int first) const {
    for (const View& table : tables_) {
      parameters.add_address(place_of_element(table, first));
      parameters.add(table.strides[0]);
    }
    if (tables_.empty()) add_zeros(parameters, 2);
  }

  void add_item(Parameters& parameters, int item) const {
    parameters.add(size_of_item(item));
    for (const std::span<const View> lists : {inputs_, outputs_}) {
      for (std::size_t at = item; at < lists.size(); at += each_.items) {
        parameters.add_address(lists[at].place);
      }
    }
  }

  static void add_chunks(Parameters& parameters, std::span<const std::int64_t> firsts) {
    for (const std::int64_t block : firsts) parameters.add(static_cast<std::uint32_t>(block));
  }

  /// Stands for members of eight bytes that are never read.
  static void add_zeros(Parameters& parameters, std::size_t count) {
    for (std::size_t at = 0; at < count; ++at) parameters.add(std::uint64_t{0});
  }

  const ir::ForEach& each_;
  Plan& plan_;
  std::span<const View> tables_;
  std::span<const View> inputs_;
  std::span<const View> outputs_;
  std::span<const View> sums_;
  std::size_t lists_ = 0;
  /// Elements to a block.
  std::int64_t chunk_ = 0;
  int capacity_ = min_capacity;
  std::string definitions_;
};

}  // namespace

void add_steps(const ir::ForEach& each, const Planning& planning) {
  Planner(each, planning).add_steps();
}

}  // namespace tenslet::cuda
