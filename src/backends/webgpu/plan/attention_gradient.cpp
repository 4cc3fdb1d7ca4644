// Attention's gradients: a step that gathers each query's terms, a pass in which workgroups own
// queries, and one in which they own keys. If what a pass streams would outgrow a binding or loop
// too long, its slices add to f32 totals in turn.
#include <algorithm>

#include "backends/webgpu/plan/attention.hpp"
#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

enum Input : std::uint8_t { gradient, result, statistics, q, k, v, mask };

View add_preprocess(const ir::Attention& attention, const Planning& planning) {
  const std::span<const View> inputs = planning.inputs;
  Shape shape = inputs[result].shape;
  shape[-1] = 4;
  View terms = planning.plan.scratch(uint32, shape);
  const Space::Run rows{"row", 3};
  Space space;
  space.read("y", inputs[result], {rows, {"column"}});
  space.read("gradient", inputs[gradient], {rows, {"column"}});
  space.read("reference", statistic(inputs[statistics], 0), {rows});
  space.read("log_total", statistic(inputs[statistics], 1), {rows});
  space.write("terms", terms, {rows, {"term"}}).along = "term";
  if (attention.dropout) {
    space.read("draw", inputs.back(), {{"argument"}}).along = "argument";
    space.read("position", positions_in(shape.slice(0, -1)), {rows});
  }
  space.simplify("row", "y");
  for_each_piece("attention gradient", space, {"row"}, planning, [&](const Space& piece) {
    add_row_step("attention_preprocess", "attention_preprocess.wgsl", piece, planning)
        .define("has_dropout", attention.dropout);
  });
  return terms;
}

class Pass {
 public:
  Pass(const ir::Attention& attention, const Planning& planning, const View& terms, bool owns_keys)
      : attention_(attention),
        planning_(planning),
        terms_(terms),
        owns_keys_(owns_keys),
        own_(owns_keys ? "key" : "query"),
        other_(owns_keys ? "query" : "key"),
        mask_kind_(mask_kind(attention, planning.inputs.subspan(q))) {
    const std::int64_t dim = planning.inputs[q].shape[3];
    const std::int64_t values = planning.inputs[v].shape[3];
    tile_ =
        choose_attention_tile(planning.inputs[owns_keys ? k : q].shape[2], std::max(dim, values),
                              (owns_keys ? dim + values : dim) <= 128, planning.target);
  }

  void add(std::span<const View> outputs) const {
    std::vector<Space> slices = cut(space_of(outputs));
    std::vector<View> totals;
    if (slices.size() > 1) {
      for (const View& view : outputs)
        totals.push_back(planning_.plan.scratch(float32, view.shape));
      slices = cut(space_of(totals));
    }
    for (const Space& slice : slices) {
      for_each_piece("attention gradient", slice, {"batch", own_, owns_keys_ ? "" : "member"},
                     planning_,
                     [&](const Space& piece) { add_piece(piece, &slice != slices.data()); });
    }
    for (std::size_t at = 0; at < totals.size(); ++at)
      add_conversion(totals[at], outputs[at], planning_);
  }

 private:
  Space space_of(std::span<const View> outputs) const {
    const std::span<const View> inputs = planning_.inputs;
    const std::int64_t key_heads = inputs[k].shape[1];
    const std::int64_t group = inputs[q].shape[1] / key_heads;
    Space space;
    const auto add = [&](const char* name, const View& view, Label rows,
                         Label columns) -> Operand& {
      Operand& added = space.read(name, grouped(view, key_heads, group),
                                  {{"batch", 2}, {"member"}, {rows}, {columns}});
      added.along = columns;
      return added;
    };
    const auto add_tiled = [&](const char* name, Input input, Label rows, Label columns) {
      add(name, inputs[input], rows, columns);
      orient(space, name, rows, columns);
    };
    add_tiled("q", q, "query", "dim");
    add_tiled("k", k, "key", "dim");
    add_tiled("v", v, "key", "value");
    add_tiled("gradient", gradient, "query", "value");
    add("terms", terms_, "query", "term");
    if (mask_kind_ != "none") add("mask", inputs[mask], "query", "key").along = other_;
    add("dim_output", outputs[0], own_, "dim").is_written = true;
    if (owns_keys_) add("value_output", outputs[1], own_, "value").is_written = true;
    return space;
  }

  /// Two products give the scores and their gradients, and one more each output.
  double tile_work(const Space& space) const {
    return tile_.work(2 * space.count("dim") + (owns_keys_ ? 2 : 1) * space.count("value"));
  }

  /// Along what is streamed: first to fit the bindings, then to keep the loops short.
  std::vector<Space> cut(const Space& space) const {
    const std::int64_t lines = space.count("dim") + space.count("value") + 2 * tile_.keys();
    const std::int64_t most_tiles = std::min(max_rounds / (8 + ceil_div(lines, tile_.depth)),
                                             max_rounds_of(tile_work(space), planning_.target));
    std::vector<Space> slices;
    for (const Space& fitting : slices_of("attention gradient", space,
                                          {other_, owns_keys_ ? "member" : ""}, planning_.target)) {
      const std::int64_t tiles =
          std::min(most_tiles, ceil_div(fitting.count(other_), tile_.keys()));
      const std::int64_t members = owns_keys_ ? most_tiles / tiles : fitting.count("member");
      for (const Space& band : chop(fitting, "member", members)) {
        std::ranges::move(chop(band, other_, tiles * tile_.keys()), std::back_inserter(slices));
      }
    }
    return slices;
  }

  static std::vector<Space> chop(const Space& space, Label label, std::int64_t step) {
    std::vector<Space> parts;
    for (std::int64_t done = 0; done < space.count(label); done += step) {
      Axis& axis = parts.emplace_back(space).axis(label);
      axis.first += done;
      axis.size = std::min(step, axis.size - done);
    }
    return parts;
  }

  void add_piece(const Space& piece, bool adds) const {
    Step& step = add_step(fmt::format("attention_{}_gradient", own_), "attention_gradient.wgsl",
                          piece, planning_);
    tile_.define_in(step);
    step.define("own", std::string(own_));
    step.define("other", std::string(other_));
    step.define("tile_own", tile_.queries);
    step.define("dim_tiles", ceil_div(piece.count("dim"), tile_.keys()));
    step.define("value_tiles", ceil_div(piece.count("value"), tile_.keys()));
    step.define("mask_kind", mask_kind_);
    step.define("has_dropout", attention_.dropout);
    step.add_scalars(attention_.dropout ? 3 : 1);

    const std::int64_t first_key = piece.axis("key").first;
    const std::int64_t diagonal = diagonal_of(attention_, planning_.inputs.subspan(q));
    const std::int64_t tiles = ceil_div(piece.count(own_), tile_.queries);
    step.add_parameter("diagonal", diagonal + piece.axis("query").first - first_key);
    step.add_parameter("first_key", first_key);
    step.add_parameter("own_tiles", tiles);
    step.add_parameter("adds", adds);
    const std::int64_t heads = piece.count("batch") * (owns_keys_ ? 1 : piece.count("member"));
    const std::int64_t streamed_tiles =
        ceil_div(piece.count(other_), tile_.keys()) * (owns_keys_ ? piece.count("member") : 1);
    step.set_main_loop_work(tile_work(piece) * static_cast<double>(streamed_tiles));
    step.set_grid(heads * tiles, tile_.threads(), tile_.bytes());
  }

  const ir::Attention& attention_;
  const Planning& planning_;
  const View& terms_;
  bool owns_keys_;
  Label own_;
  Label other_;
  std::string mask_kind_;
  AttentionTile tile_{};
};

}  // namespace

void add_steps(const ir::AttentionGradient& primitive, const Planning& planning) {
  const View terms = add_preprocess(primitive.forward, planning);
  Pass(primitive.forward, planning, terms, false).add(planning.outputs.first(1));
  Pass(primitive.forward, planning, terms, true).add(planning.outputs.last(2));
}

}  // namespace tenslet::webgpu
