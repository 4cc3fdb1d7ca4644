#include "backends/cuda/plan/tiles.hpp"

#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

constexpr int row_alignment = 16;

std::int64_t element_bytes(const View& view) {
  return static_cast<std::int64_t>(size_of(view.dtype));
}

/// Prints `pattern` for each number in [first, first + count), with commas between.
std::string numbered(fmt::format_string<int&> pattern, int first, int count) {
  std::string list;
  for (int number = first; number < first + count; ++number) {
    list += (number > first ? ", " : "") + fmt::format(pattern, number);
  }
  return list;
}

std::string print_wgmma(std::string_view name, const Wgmma& wgmma) {
  const int sums = wgmma.n / 2;
  const int b = sums + (wgmma.a_in_registers ? 4 : 1);
  const std::string a_list =
      wgmma.a_in_registers ? "{" + numbered("%{}", sums, 4) + "}" : numbered("%{}", sums, 1);
  std::string transposes;
  if (size_of(wgmma.dtype) == 2) {
    if (!wgmma.a_in_registers) transposes += wgmma.a_k_major ? ", 0" : ", 1";
    transposes += wgmma.b_k_major ? ", 0" : ", 1";
  }
  const auto type = [](DType dtype) { return dtype == float32 ? "tf32" : type_name(dtype); };
  const std::string kind = fmt::format("k{}.f32.{}.{}", 32 / size_of(wgmma.dtype),
                                       type(wgmma.dtype), type(wgmma.b_dtype));
  return fmt::format(
      R"(struct {} {{
  TS_DEVICE static void multiply(float* sums, {} a, u64 b, bool accumulate) {{
    asm volatile(
        "{{.reg .pred p; setp.ne.b32 p, %{}, 0;"
        " wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p, 1, 1{};}}"
        : {}
        : {}, "l"(b), "r"(u32{{accumulate}}));
  }}
}};)",
      name, wgmma.a_in_registers ? "const u32*" : "u64", b + 1, wgmma.n, kind,
      numbered("%{}", 0, sums), a_list, b, transposes, numbered(R"("+f"(sums[{}]))", 0, sums),
      wgmma.a_in_registers ? numbered(R"("r"(a[{}]))", 0, 4) : R"("l"(a))");
}

}  // namespace

ConfigPrinter& ConfigPrinter::number(std::string_view name, std::int64_t value) {
  members_ += fmt::format("  static constexpr int {} = {};\n", name, value);
  return *this;
}

ConfigPrinter& ConfigPrinter::flag(std::string_view name, bool value) {
  members_ += fmt::format("  static constexpr bool {} = {};\n", name, value);
  return *this;
}

ConfigPrinter& ConfigPrinter::type(std::string_view name, std::string_view value) {
  members_ += fmt::format("  using {} = {};\n", name, value);
  return *this;
}

ConfigPrinter& ConfigPrinter::wgmma(std::string_view name, const Wgmma& wgmma) {
  members_ += print_wgmma(name, wgmma) + "\n";
  return *this;
}

ConfigPrinter& ConfigPrinter::roles(const WarpRoles& roles) {
  return number("consumer_registers", roles.rebalances() ? roles.consumer_registers() : 0)
      .number("producer_registers", roles.consumers == 2 ? 40 : 32);
}

ConfigPrinter& ConfigPrinter::declare(std::string_view text) {
  declarations_ += fmt::format("{}\n", text);
  return *this;
}

std::string ConfigPrinter::instantiate(std::string_view kernel) const {
  return fmt::format("{}struct Config {{\n{}}};\nusing Kernel = {}<Config>;", declarations_,
                     members_, kernel);
}

KernelPath usable_path(KernelPath requested, const Target& target) {
  const KernelPath best = target.architecture == 90   ? KernelPath::sm90
                          : target.architecture >= 80 ? KernelPath::mma
                                                      : KernelPath::simt;
  return std::max(requested, best);
}

int shared_budget(const Target& target, int resident) {
  const int reserved = target.reserved_shared_bytes();
  return (target.shared_bytes + reserved) / resident - reserved;
}

bool rows_align_to(const View& view, int bytes) {
  if (view.alignment < bytes || (view.shape[-1] > 1 && view.strides[-1] != 1)) return false;
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] * element_bytes(view) % bytes != 0) return false;
  }
  return true;
}

bool has_aligned_rows(const View& view) {
  const bool rows_are_apart = view.shape[-2] == 1 || view.strides[-2] >= view.shape[-1];
  return rows_are_apart && rows_align_to(view, row_alignment);
}

View aligned_scratch(const View& view, const Planning& planning) {
  Shape padded = view.shape;
  padded[-1] = round_up(padded[-1], row_alignment / element_bytes(view));
  return planning.plan.scratch(view.dtype, view.shape, contiguous_strides(padded));
}

View with_aligned_rows(const View& view, const Planning& planning) {
  if (has_aligned_rows(view)) return view;

  // A matrix that is broadcast over a batch is copied once.
  View distinct = view;
  for (int axis = 0; axis + 2 < view.rank(); ++axis) {
    if (view.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  View copy = aligned_scratch(distinct, planning);
  add_copy(distinct, copy, planning);
  for (int axis = 0; axis + 2 < view.rank(); ++axis) {
    if (view.strides[axis] == 0) copy.strides[axis] = 0;
  }
  copy.shape = view.shape;
  return copy;
}

void add_copy(const View& from, const View& to, const Planning& planning) {
  add_steps(ir::Copy{}, planning.with({&from, 1}, {&to, 1}));
}

int panel_bytes(std::int64_t row_bytes) {
  return row_bytes % 128 == 0 ? 128 : row_bytes % 64 == 0 ? 64 : 32;
}

TensorMap tensor_map(const View& view, int rows, int columns) {
  const std::int64_t bytes = element_bytes(view);
  TensorMap map{.place = view.place,
                .dtype = view.dtype,
                .tf32 = view.dtype == float32,
                .sizes = {view.shape[-1]},
                .swizzle_bytes = panel_bytes(columns * bytes)};
  map.box = {map.swizzle_bytes / bytes};
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    const bool single = view.shape[axis] == 1 || view.strides[axis] == 0;
    map.sizes.push_back(single ? 1 : view.shape[axis]);
    map.pitches.push_back(single ? round_up(view.shape[-1] * bytes, row_alignment)
                                 : view.strides[axis] * bytes);
    map.box.push_back(axis == view.rank() - 2 ? rows : 1);
  }
  return map;
}

}  // namespace tenslet::cuda
