// The functions of resampling.hpp, with PyTorch's arguments in PyTorch's order.
#include "layers.hpp"

namespace tenslet::python {

template <>
inline constexpr char words<InterpolateMode>[] =
    "'nearest', 'nearest-exact', 'linear', 'bilinear', 'bicubic', 'trilinear', 'area'";
template <>
inline constexpr char words<GridSampleMode>[] = "'bilinear', 'nearest', 'bicubic'";
template <>
inline constexpr char words<GridSamplePadding>[] = "'zeros', 'border', 'reflection'";

namespace {

template <class T>
using OneOrSeveral = std::optional<std::variant<T, std::vector<T>>>;

template <class T>
std::vector<T> as_list(const OneOrSeveral<T>& given) {
  if (!given) return {};
  return std::visit([](const auto& values) { return std::vector<T>{values}; }, *given);
}

}  // namespace

void bind_resampling(nb::module_& module) {
  const auto align_corners = "align_corners"_a = nb::none();
  def(
      module, "interpolate",
      [](const Tensor& x, const OneOrSeveral<std::int64_t>& size, const OneOrSeveral<double>& scale,
         InterpolateMode mode, std::optional<bool> aligns, std::optional<bool> recomputes,
         bool antialias) {
        return interpolate(x, {as_list(size), as_list(scale), mode, aligns.value_or(false),
                               recomputes.value_or(false), antialias});
      },
      "Resizes the spatial axes of x [batch, channels, ...] to `size`, or by `scale_factor`.",
      "x"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
      align_corners, "recompute_scale_factor"_a = nb::none(), "antialias"_a = false);
  def(
      module, "grid_sample",
      [](const Tensor& x, const Tensor& grid, GridSampleMode mode, GridSamplePadding padding,
         std::optional<bool> aligns) {
        return grid_sample(x, grid, {mode, padding, aligns.value_or(false)});
      },
      "Reads x [batch, channels, height, width] at the points of `grid` [batch, rows, columns,\n"
      "2], which are (across, down) from -1 to 1. It takes volumes too.",
      "x"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros", align_corners);
  def(
      module, "affine_grid",
      [](const Tensor& theta, const Shape& size, std::optional<bool> aligns) {
        return affine_grid(theta, size, aligns.value_or(false));
      },
      "The grid of the affine maps `theta`, for a `grid_sample` whose result has shape `size`.",
      "theta"_a, "size"_a, align_corners);
  def(module, "pixel_shuffle", &pixel_shuffle,
      "From [..., channels * r * r, height, width] to [..., channels, height * r, width * r].",
      "x"_a, "upscale_factor"_a);
  def(module, "pixel_unshuffle", &pixel_unshuffle, "The inverse of `pixel_shuffle`.", "x"_a,
      "downscale_factor"_a);
}

}  // namespace tenslet::python
