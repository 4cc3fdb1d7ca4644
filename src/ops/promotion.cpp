#include "ops/promotion.hpp"

#include <utility>

#include "ops/checks.hpp"

namespace tenslet::ops {
namespace {

DType default_dtype(const Number& number) {
  if (std::holds_alternative<double>(number)) return float32;
  if (std::holds_alternative<bool>(number)) return bool_;
  return std::in_range<std::int32_t>(number.as<std::int64_t>()) ? int32 : int64;
}

}  // namespace

Category category_of(DType dtype) {
  if (is_float(dtype)) return Category::floating;
  return dtype == bool_ ? Category::boolean : Category::integer;
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  return is_float(a) ? float32 : int64;
}

DType common_dtype(std::string_view operation,
                   std::initializer_list<const TensorOrNumber*> operands) {
  DType tensors = bool_;
  DType numbers = bool_;
  for (const TensorOrNumber* operand : operands) {
    if (operand == nullptr) continue;
    if (const Tensor* tensor = operand->tensor()) {
      require_arithmetic(operation, tensor->dtype());
      tensors = promote(tensors, tensor->dtype());
    } else {
      numbers = promote(numbers, default_dtype(*operand->number()));
    }
  }
  return category_of(numbers) > category_of(tensors) ? numbers : tensors;
}

}  // namespace tenslet::ops
