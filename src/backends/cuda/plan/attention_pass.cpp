#include "backends/cuda/plan/attention.hpp"
#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

int padded_dim(std::int64_t dim) { return static_cast<int>(round_up(dim, dim <= 128 ? 32 : 64)); }

bool has_one_row(const View& mask) { return mask.strides[2] == 0 || mask.shape[2] == 1; }

void add_heads_if_any(Parameters& parameters, const std::optional<View>& view) {
  if (view) {
    add_heads(parameters, *view);
  } else {
    parameters.add(std::array<std::int64_t, 5>{});
  }
}

}  // namespace

int AttentionPass::dim() const { return padded_dim(q[3]); }
int AttentionPass::value_dim() const { return padded_dim(v_dim); }

bool AttentionPass::has_costly_mask() const {
  return mask && mask->dtype != int64 && !has_one_row(*mask);
}

bool AttentionPass::has_paired_mask() const {
  return mask && has_costly_mask() && !terms && size_of(mask->dtype) <= 2 &&
         has_aligned_runs(*mask, 2);
}

int AttentionPass::page_rows(int tile_columns) const {
  if (!paging || paging->table.shape[1] == 1) return tile_columns;
  return static_cast<int>(std::min<std::int64_t>(operands[1].shape[2], tile_columns));
}

std::int64_t AttentionPass::steps(std::int64_t rank, int tile_rows, int tile_columns) const {
  const std::int64_t all = ceil_div(columns(), tile_columns);
  if (keys_as_rows) {
    const std::int64_t first_key = (ceil_div(rows(), tile_rows) - 1 - rank) * tile_rows;
    const std::int64_t hidden = primitive.causal ? first_key - primitive.diagonal : 0;
    return q[1] / k[1] * (all - std::clamp<std::int64_t>(hidden / tile_columns, 0, all - 1));
  }
  if (!primitive.causal) return all;
  const std::int64_t limit = std::min((rank + 1) * tile_rows, rows()) + primitive.diagonal;
  return ceil_div(std::clamp<std::int64_t>(limit, 1, columns()), tile_columns);
}

ConfigPrinter attention_config(const AttentionPass& pass, int tile_rows, int tile_columns) {
  const std::optional<View>& mask = pass.mask;
  ConfigPrinter config;
  config.type("Element", type_name(pass.dtype()))
      .type("Stored", type_name(pass.operands[1].dtype))
      .type("Problem", pass.paging ? "PagedProblem" : "AttentionProblem")
      .flag("is_paged", pass.paging.has_value())
      .number("dim", pass.dim())
      .number("value_dim", pass.value_dim())
      .number("tile_rows", tile_rows)
      .number("tile_columns", tile_columns)
      .flag("keys_as_rows", pass.keys_as_rows)
      .flag("causal", pass.primitive.causal)
      .flag("may_hide_rows", pass.mask || pass.primitive.diagonal < 0)
      .flag("dropout", pass.primitive.dropout)
      .type("Mask", mask ? type_name(mask->dtype) : "void")
      .flag("mask_has_one_row", mask && has_one_row(*mask))
      .flag("mask_has_pairs", pass.has_paired_mask())
      .flag("mask_is_dense", mask && mask->strides[3] == 1);
  if (pass.terms) {
    config.flag("wants_rows", pass.wants_rows).flag("wants_values", pass.wants_values);
  } else {
    config.flag("saves_statistics", pass.statistics.has_value());
  }
  return config;
}

std::string attention_name(const AttentionPass& pass, std::string_view path, int tile_rows,
                           int tile_columns) {
  std::string results = pass.paging ? "_paged" : "";
  if (pass.wants_rows) results += pass.keys_as_rows ? "_dk" : "_dq";
  if (pass.terms && pass.wants_values) results += "_dv";
  return fmt::format("attention{}_{}_{}x{}", results, path, tile_rows, tile_columns);
}

bool has_aligned_runs(const View& view, int width) {
  return view.shape[-1] % width == 0 &&
         rows_align_to(view, std::min(width * static_cast<int>(size_of(view.dtype)), 16));
}

void add_heads(Parameters& parameters, const View& view) {
  parameters.add_address(view.place);
  for (const std::int64_t stride : view.strides) parameters.add(stride);
}

void add_problem(Parameters& parameters, const AttentionPass& pass, std::int64_t row_tiles) {
  if (pass.terms) {
    parameters.add_address(pass.terms->place);
    parameters.add(round_up(pass.q[2], query_padding));
  }
  add_heads_if_any(parameters, pass.mask);
  add_heads_if_any(parameters, pass.statistics);
  if (pass.generator) {
    parameters.add_address(pass.generator->place);
    parameters.add(pass.generator->strides[0]);
    parameters.add_scalar(1);
    parameters.add_scalar(2);
  } else {
    parameters.add(std::array<std::int64_t, 3>{});
  }
  for (const std::int64_t value :
       {pass.q[0], pass.q[1], pass.k[1], pass.q[1] / pass.k[1], pass.q[2], pass.k[2], pass.q[3],
        pass.v_dim, pass.primitive.diagonal, row_tiles}) {
    parameters.add(static_cast<std::int32_t>(value));
  }
  parameters.add_scalar(0);
  parameters.add_traversal();
  if (pass.paging) add_kv_cache(parameters, pass);
}

}  // namespace tenslet::cuda
