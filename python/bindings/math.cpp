// The operations of math.hpp.
#include <nanobind/stl/pair.h>

#include "operations.hpp"

template <>
struct nanobind::detail::type_caster<tenslet::VarMean>
    : tenslet::python::NamedTupleCaster<"VarMean", tenslet::VarMean, &tenslet::VarMean::var,
                                        &tenslet::VarMean::mean> {};

template <>
struct nanobind::detail::type_caster<tenslet::StdMean>
    : tenslet::python::NamedTupleCaster<"StdMean", tenslet::StdMean, &tenslet::StdMean::stddev,
                                        &tenslet::StdMean::mean> {};

namespace tenslet::python {

template <>
inline constexpr char words<ComputeMode>[] =
    "'use_mm_for_euclid_dist_if_necessary', 'use_mm_for_euclid_dist', "
    "'donot_use_mm_for_euclid_dist'";

namespace {

struct MathOperations : Operations {
  void bind_functions() const;
  void bind_combinations() const;
  void bind_statistics() const;
  void bind_norms() const;
  void bind_products() const;
};

void MathOperations::bind_functions() const {
  both("log1p", &log1p, "log(1 + x), accurate near zero.");
  both("expm1", &expm1, "exp(x) - 1, accurate near zero.");
  both("log2", &log2, "The logarithm to base 2.");
  both("log10", &log10, "The logarithm to base 10.");
  both("exp2", &exp2, "2 to the power of each element.");
  both("square", &square, "x * x.");
  both("reciprocal", &reciprocal, "1 / x.");
  both("trunc", &trunc, "Rounds toward zero.");
  both("tan", &tan, "The tangent, of radians.");
  both("asin", &asin, "The inverse sine.");
  both("acos", &acos, "The inverse cosine.");
  both("atan", &atan, "The inverse tangent.");
  both("sinh", &sinh, "The hyperbolic sine.");
  both("cosh", &cosh, "The hyperbolic cosine.");
  both("asinh", &asinh, "The inverse hyperbolic sine.");
  both("acosh", &acosh, "The inverse hyperbolic cosine.");
  both("atanh", &atanh, "The inverse hyperbolic tangent.");
  both("isinf", &isinf, "Where the elements are infinite.");
  both(
      "nan_to_num",
      [](const Tensor& x, std::optional<double> nan, std::optional<double> posinf,
         std::optional<double> neginf) {
        return nan_to_num(x, {nan.value_or(0), posinf, neginf});
      },
      "Replaces NaN, and the infinities, by default with the dtype's extremes.",
      "nan"_a.none() = 0.0, "posinf"_a = nb::none(), "neginf"_a = nb::none());
}

template <auto function>
Tensor of_tensor(const Tensor& x, const TensorOrNumber& other) {
  return function(x, other);
}

template <auto function>
auto with_tolerances(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return function(a, b, {rtol, atol, equal_nan});
}

void MathOperations::bind_combinations() const {
  both("atan2", &of_tensor<atan2>, "The angle of the point (other, x).", "other"_a);
  both("logaddexp", &of_tensor<logaddexp>, "log(exp(x) + exp(other)), without overflow.",
       "other"_a);
  const char* const xlogy_doc = "x * log(other), and zero where x is zero.";
  def(module, "xlogy", &xlogy, xlogy_doc, "x"_a, "other"_a);
  def(tensor, "xlogy", &of_tensor<xlogy>, xlogy_doc, "other"_a);
  both("lerp", &lerp, "x + weight * (end - x).", "end"_a, "weight"_a);

  const auto rtol = "rtol"_a = IsCloseOptions().rtol;
  const auto atol = "atol"_a = IsCloseOptions().atol;
  const auto equal_nan = "equal_nan"_a = false;
  both("isclose", &with_tolerances<isclose>, "Where abs(x - other) <= atol + rtol * abs(other).",
       "other"_a, rtol, atol, equal_nan);
  both("allclose", &with_tolerances<allclose>, "Whether isclose holds everywhere. It waits.",
       "other"_a, rtol, atol, equal_nan);
}

template <auto function>
auto with_correction(const Tensor& x, const Axes& axis, std::optional<bool> unbiased, bool keepdims,
                     std::optional<double> correction) {
  if (unbiased && correction) {
    throw ArgumentError("var, std: expected `unbiased` or `correction`, but got both");
  }
  return function(x, axis, {correction.value_or(unbiased.value_or(true) ? 1 : 0), keepdims});
}

/// As PyTorch's var(x, False). It is bound first, or the bool would be taken for an axis.
template <auto function>
auto over_all_axes(const Tensor& x, bool unbiased) {
  return with_correction<function>(x, {}, unbiased, false, {});
}

template <auto function>
void bind_variance(const Operations& operations, const char* name, const char* doc) {
  operations.both(name, &over_all_axes<function>, doc, "unbiased"_a.noconvert());
  operations.both(name, &with_correction<function>, doc, "axis"_a = nb::none(),
                  "unbiased"_a = nb::none(), "keepdims"_a = false, nb::kw_only(),
                  "correction"_a = nb::none());
}

void MathOperations::bind_statistics() const {
  bind_variance<var>(*this, "var",
                     "The variance. Its divisor is the count less `correction`, or 1.");
  bind_variance<stddev>(*this, "std", "The standard deviation, which is the root of `var`.");
  bind_variance<var_mean>(*this, "var_mean", "The variance and the mean.");
  bind_variance<std_mean>(*this, "std_mean", "The standard deviation and the mean.");
  both("logsumexp", &logsumexp, "log(sum(exp(x))), without overflow.", "axis"_a = nb::none(),
       "keepdims"_a = false);
}

Tensor cast_norm(const Tensor& x, double ord, const Axes& axis, bool keepdims,
                 std::optional<DType> dtype) {
  return vector_norm(dtype ? x.to(*dtype) : x, ord, axis, keepdims);
}

Tensor named_norm(const Tensor& x, const std::optional<std::variant<double, std::string>>& p,
                  const Axes& axis, bool keepdims, std::optional<DType> dtype) {
  const auto* name = p ? std::get_if<std::string>(&*p) : nullptr;
  if (name != nullptr && *name != "fro") {
    throw UnsupportedError("norm: p must be a number or 'fro', but is '" + *name + "'");
  }
  return norm(dtype ? x.to(*dtype) : x, p && name == nullptr ? std::get<double>(*p) : 2, axis,
              keepdims);
}

void MathOperations::bind_norms() const {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto dtype = "dtype"_a = nb::none();
  def(module, "vector_norm", &cast_norm, "sum(abs(x) ** ord) ** (1 / ord), over some axes or all.",
      "x"_a, "ord"_a = 2, axis, keepdims, nb::kw_only(), dtype);
  both("norm", &named_norm, "vector_norm. Several axes count as one vector, so 'fro' is 2.",
       "p"_a.none() = 2, axis, keepdims, nb::kw_only(), dtype);
  def(module, "normalize", &normalize,
      "x over its norm along an axis, or over eps if that is more.", "x"_a, "p"_a = 2,
      "axis"_a.none() = 1, "eps"_a = 1e-12);
  def(module, "cosine_similarity", &cosine_similarity,
      "The cosine of the angle between the vectors along an axis.", "a"_a, "b"_a, "axis"_a = 1,
      "eps"_a = 1e-8);
  def(module, "cdist", &cdist, "The distances [..., m, n] between the rows of a and those of b.",
      "a"_a, "b"_a, "p"_a = 2, "compute_mode"_a = "use_mm_for_euclid_dist_if_necessary");
}

template <auto function>
Tensor with_factors(const Tensor& x, const Tensor& a, const Tensor& b, double beta, double alpha) {
  return function(x, a, b, {beta, alpha});
}

using AxisPair = std::pair<Form<Dims>::Type, Form<Dims>::Type>;

Tensor contract_axes(const Tensor& a, const Tensor& b, const std::variant<int, AxisPair>& axes) {
  if (const int* count = std::get_if<int>(&axes)) return tensordot(a, b, *count);
  const auto& [of_a, of_b] = std::get<AxisPair>(axes);
  return tensordot(a, b, Form<Dims>::take(of_a), Form<Dims>::take(of_b));
}

/// The operands come one by one, or as one list.
Tensor contract_operands(const std::string& equation, const nb::args& given) {
  std::vector<Tensor> operands;
  const bool is_list = given.size() == 1 && !nb::isinstance<Tensor>(given[0]);
  if (!nb::try_cast(is_list ? given[0] : nb::handle(given), operands)) {
    throw nb::type_error("einsum: the operands must be tensors");
  }
  const Unlocked unlocked;
  return einsum(equation, operands);
}

void MathOperations::bind_products() const {
  both("outer", &outer, "Each element of one vector times each of another.", "other"_a);
  both("dot", &dot, "The sum of the products of two vectors.", "other"_a);
  both("bmm", &bmm, "[batch, m, k] by [batch, k, n].", "other"_a);
  both("addmm", &with_factors<addmm>, "beta * x + alpha * a @ b, for matrices.", "a"_a, "b"_a,
       nb::kw_only(), "beta"_a = 1, "alpha"_a = 1);
  both("baddbmm", &with_factors<baddbmm>, "beta * x + alpha * bmm(a, b).", "a"_a, "b"_a,
       nb::kw_only(), "beta"_a = 1, "alpha"_a = 1);
  def(module, "tensordot", &contract_axes,
      "Sums products over the last `axes` axes of a and the first of b, or over two lists of axes.",
      "a"_a, "b"_a, "axes"_a = 2);
  module.def("einsum", &contract_operands,
             nb::sig("def einsum(equation: str, *operands: Tensor | "
                     "collections.abc.Sequence[Tensor]) -> Tensor"),
             "Sums products in Einstein's notation, as in einsum('bqd,bkd->bqk', q, k).");
}

}  // namespace

void bind_math(nb::module_& module, nb::class_<Tensor>& tensor) {
  const MathOperations operations{{module, tensor}};
  operations.bind_functions();
  operations.bind_combinations();
  operations.bind_statistics();
  operations.bind_norms();
  operations.bind_products();
}

}  // namespace tenslet::python
