// The operations of indexing.hpp, but for subscripts.
#include "in_place.hpp"
#include "operations.hpp"

namespace tenslet::python {

template <>
inline constexpr char words<ScatterReduction>[] = "'sum', 'mean', 'amax', 'amin'";

void bind_indexing(nb::module_& module, nb::class_<Tensor>& tensor) {
  const Operations operations{module, tensor};
  const auto axis = "axis"_a;
  const auto index = "index"_a;
  const auto source = "source"_a;
  const auto mask = "mask"_a;
  const auto value = "value"_a;
  const auto alpha = "alpha"_a = 1;
  const char* in_place = "The same in place. It gives x.";

  operations.both("gather", &gather, "out[i, j] = x[indices[i, j], j] for axis 0.", axis,
                  "indices"_a);
  operations.both("take_along_dim", &take_along_dim,
                  "As gather, but x and `indices` broadcast. Without an axis both are flattened.",
                  "indices"_a, "axis"_a = nb::none());
  operations.both("index_select", &index_select, "The slices along `axis` that `index` names.",
                  axis, index);

  operations.both("index_copy", &index_copy,
                  "x with its slice index[i] along `axis` replaced by slice i of `source`. Of\n"
                  "repeated indices the last wins.",
                  axis, index, source);
  def_in_place<index_copy_>(tensor, "index_copy_", in_place, axis, index, source);
  def(module, "index_copy_", giving_self_as<index_copy_>(index_copy_), "index_copy in place.",
      "x"_a, axis, index, source, nb::rv_policy::none);
  operations.both("index_add", &index_add,
                  "x with alpha times slice i of `source` added to its slice index[i].", axis,
                  index, source, nb::kw_only(), alpha);
  def_in_place<index_add_>(tensor, "index_add_", in_place, axis, index, source, nb::kw_only(),
                           alpha);
  operations.both("index_fill", &index_fill, "x with `value` in the slices that `index` names.",
                  axis, index, value);
  def_in_place<index_fill_>(tensor, "index_fill_", in_place, axis, index, value);

  operations.both("scatter", &scatter,
                  "x, but out[index[i, j], j] = source[i, j] for axis 0. Of repeated indices the\n"
                  "last wins.",
                  axis, index, source);
  def_in_place<scatter_>(tensor, "scatter_", in_place, axis, index, source);
  operations.both("scatter_add", &scatter_add, "As scatter, with += in place of =.", axis, index,
                  source);
  def_in_place<scatter_add_>(tensor, "scatter_add_", in_place, axis, index, source);
  operations.both("scatter_reduce", &scatter_reduce,
                  "As scatter, but all that reaches one element is reduced.", axis, index, source,
                  "reduce"_a, nb::kw_only(), "include_self"_a = true);

  operations.both("masked_fill", &masked_fill, "x with `value` where `mask` holds.", mask, value);
  def_in_place<masked_fill_>(tensor, "masked_fill_", in_place, mask, value);
  operations.both("masked_scatter", &masked_scatter,
                  "x with the first elements of `source` where `mask` holds.", mask, source);
  def_in_place<masked_scatter_>(tensor, "masked_scatter_", in_place, mask, source);
  operations.both("masked_select", &masked_select,
                  "Waits, and gives the elements where `mask` holds, as a vector.", mask);

  def(module, "one_hot", &one_hot,
      "int32 [..., num_classes], with a one at each index. With -1 it waits to count the classes.",
      "indices"_a, "num_classes"_a = -1);
  operations.both("bincount", &bincount,
                  "Waits, and counts each of 0, 1, ... in x, or sums their `weights`.",
                  "weights"_a = nb::none(), "minlength"_a = 0);
}

}  // namespace tenslet::python
