// shorthands.hpp, and those of PyTorch's spellings that only Python needs.
#include <utility>

#include "operations.hpp"

template <>
struct nanobind::detail::type_caster<tenslet::MinMax>
    : tenslet::python::NamedTupleCaster<"MinMax", tenslet::MinMax, &tenslet::MinMax::min,
                                        &tenslet::MinMax::max> {};

namespace tenslet::python {
namespace {

using Operand = const TensorOrNumber&;

template <Tensor (*operation)(Operand, Operand, const Number&), auto update>
void bind_sum(const Operations& into, const std::string& name, const char* doc) {
  const auto alpha = "alpha"_a = 1;
  def(into.module, name.c_str(), operation, doc, "a"_a, "b"_a, nb::kw_only(), alpha);
  def(
      into.tensor, name.c_str(),
      [](const Tensor& x, Operand other, const Number& factor) {
        return operation(x, other, factor);
      },
      doc, "other"_a, nb::kw_only(), alpha);
  def(
      into.tensor, (name + "_").c_str(),
      [](const Tensor& x, Operand other, const Number& factor) -> const Tensor& {
        if (factor.as<double>() == 1) return update(x, other);
        // The other operand may be a number, and two numbers have no device to be multiplied on.
        const Tensor* given = other.tensor();
        return update(x,
                      (given ? *given : full({}, *other.number(), x.dtype(), x.device())) * factor);
      },
      "In place. It gives x.", "other"_a, nb::kw_only(), alpha, nb::rv_policy::none);
}

void bind_arithmetic(const Operations& into) {
  bind_sum<add, (operator+=)>(into, "add", "a + alpha * b.");
  bind_sum<sub, (operator-=)>(into, "sub", "a - alpha * b.");
  def(into.tensor, "mul_", &(operator*=), "In place. It gives x.", "other"_a, nb::rv_policy::none);
  def(into.tensor, "div_", &(operator/=), "In place. It gives x.", "other"_a, nb::rv_policy::none);
  into.binary<mul>("mul", "a * b.");
  into.binary<true_divide>("true_divide", "a / b.");
  into.binary<eq>("eq", "a == b.");
  into.binary<ne>("ne", "a != b.");
  into.binary<lt>("lt", "a < b.");
  into.binary<le>("le", "a <= b.");
  into.binary<gt>("gt", "a > b.");
  into.binary<ge>("ge", "a >= b.");
  into.both("neg", &neg, "-x.");
  const auto value = "value"_a = 1;
  into.both("addcmul", &addcmul, "x + value * a * b.", "a"_a, "b"_a, nb::kw_only(), value);
  into.both("addcdiv", &addcdiv, "x + value * a / b.", "a"_a, "b"_a, nb::kw_only(), value);
  def(
      into.tensor, "where",
      [](const Tensor& x, const Tensor& condition, Operand other) {
        return where(condition, x, other);
      },
      "x where `condition` holds, else `other`.", "condition"_a, "other"_a);
}

void bind_extremes(const Operations& into) {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  into.both("amax", &amax, "The greatest over some axes, or all.", axis, keepdims);
  into.both("amin", &amin, "The least over some axes, or all.", axis, keepdims);
  into.both("aminmax", &aminmax, "The least and the greatest.", axis, keepdims);
  into.both(
      "max", [](const Tensor& x, const Tensor& other) { return maximum(x, other); },
      "With two tensors, `maximum`.", "other"_a);
  into.both(
      "min", [](const Tensor& x, const Tensor& other) { return minimum(x, other); },
      "With two tensors, `minimum`.", "other"_a);
}

void bind_matrices(const Operations& into) {
  into.both("t", &t, "The transpose of a matrix, as a view.");
  into.both("mm", &mm, "The product of two matrices.", "other"_a);
  into.both("mv", &mv, "The product of a matrix and a vector.", "vector"_a);
  into.both("trace", &trace, "The sum of a matrix's diagonal.");
  def(
      into.tensor, "matmul", [](const Tensor& x, const Tensor& other) { return matmul(x, other); },
      "x @ other.", "other"_a);
  def(
      into.module, "scaled_dot_product_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value,
         const std::optional<Tensor>& mask, double dropout, bool is_causal,
         std::optional<float> scale, bool enable_gqa) {
        return scaled_dot_product_attention(query, key, value,
                                            {mask, dropout, is_causal, scale, enable_gqa});
      },
      "`attention` with PyTorch's arguments, for [..., length, dim] whose leading axes broadcast.",
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0,
      "is_causal"_a = false, "scale"_a = nb::none(), "enable_gqa"_a = false);
}

template <Tensor (*lift)(const Tensor&)>
void bind_atleast(nb::module_& module, const char* name, const char* doc) {
  def(module, name, lift, doc, "x"_a);
  def(
      module, name,
      [](std::vector<Tensor> tensors) {
        for (Tensor& tensor : tensors) tensor = lift(tensor);
        return tensors;
      },
      "The same of each.", "tensors"_a);
}

void bind_shapes(const Operations& into) {
  nb::module_& module = into.module;
  bind_atleast<atleast_1d>(module, "atleast_1d", "A view in which [] is [1].");
  bind_atleast<atleast_2d>(module, "atleast_2d", "A view in which [n] is [1, n].");
  bind_atleast<atleast_3d>(module, "atleast_3d", "A view in which [m, n] is [m, n, 1].");
  def(module, "hstack", &hstack, "Joins vectors end to end, and others by columns.", "tensors"_a);
  def(module, "vstack", &vstack, "Joins by rows, of which a vector is one.", "tensors"_a);
  def(module, "dstack", &dstack, "Joins along the third axis.", "tensors"_a);
  into.both("select", &Tensor::select, "A view of one slice, without its axis.", "axis"_a,
            "index"_a);
  def(module, "transpose", &Tensor::transpose, "A view with two axes swapped.", "x"_a, "a"_a,
      "b"_a);
  def(module, "permute", &Tensor::permute, "A view with the axes in this order.", "x"_a, "order"_a);
  def(module, "reshape", &Tensor::reshape, "A view where one is possible, and otherwise a copy.",
      "x"_a, "shape"_a);
  def(module, "unsqueeze", &Tensor::unsqueeze, "A view with a new axis of size one.", "x"_a,
      "axis"_a);
  def(module, "clone", &Tensor::clone, "A copy with elements of its own.", "x"_a);
  into.tensor.def("size", &Tensor::shape, "Without an axis, the shape.")
      .def("dim", &Tensor::rank, "How many axes there are.");
}

void bind_casts(const Operations& into) {
  const std::pair<const char*, DType> casts[] = {
      {"float", float32}, {"half", float16}, {"bfloat16", bfloat16}, {"double", float64},
      {"int", int32},     {"long", int64},   {"bool", bool_},        {"byte", uint8}};
  for (const auto& [name, dtype] : casts) {
    const auto cast = [dtype = dtype](const Tensor& x) {
      const Unlocked unlocked;
      return x.to(dtype);
    };
    into.tensor.def(name, cast, ("x.to(" + std::string(to_string(dtype)) + ").").c_str());
  }
  def(
      into.tensor, "cpu", [](const Tensor& x) { return x.to(Device("cpu")); }, "x.to('cpu').");
  def(
      into.tensor, "cuda", [](const Tensor& x) { return x.to(Device("cuda")); }, "x.to('cuda').");
  into.both(
      "is_floating_point",
      [](const Tensor& x) { return x.dtype() != bool_ && !is_integer(x.dtype()); },
      "Whether the dtype is a float of any width.");
}

}  // namespace

void bind_shorthands(nb::module_& module, nb::class_<Tensor>& tensor) {
  const Operations into{module, tensor};
  bind_arithmetic(into);
  bind_extremes(into);
  bind_matrices(into);
  bind_shapes(into);
  bind_casts(into);
}

}  // namespace tenslet::python
