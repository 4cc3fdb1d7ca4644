// Tensors as text.
#include <algorithm>
#include <cmath>

#include "base/check.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// A tensor with more elements shows only the ends of its long axes.
constexpr std::int64_t most_shown_whole = 100;
constexpr std::int64_t edge = 3;

/// Keeps `edge` places at each end of every long axis, on the device, so that little is downloaded.
Tensor edges_of(Tensor tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) <= 2 * edge) continue;
    const Tensor first = without_repeats(tensor.slice(axis, 0, edge));
    const Tensor last = without_repeats(tensor.slice(axis, -edge));
    Shape kept = first.shape();
    kept[axis] = 2 * edge;
    const Tensor ends = empty(kept, tensor.dtype(), tensor.device());
    ends.slice(axis, 0, edge).copy_(first);
    ends.slice(axis, edge).copy_(last);
    Shape shape = tensor.shape();
    shape[axis] = 2 * edge;
    tensor = ends.expand(shape);
  }
  return tensor;
}

std::vector<std::string> element_texts(const Tensor& tensor) {
  std::vector<std::string> texts;
  const auto add_real = [&](double value) {
    texts.push_back(std::isnan(value) ? "nan" : fmt::format("{:.6g}", value));
  };
  const DType dtype = tensor.dtype();
  if (is_float(dtype) || is_fp8(dtype) || dtype == float64) {
    for (const double value : tensor.to_vector<double>()) add_real(value);
  } else if (dtype == bool_) {
    for (const bool value : tensor.to_vector<bool>()) texts.emplace_back(value ? "true" : "false");
  } else if (dtype == uint64) {
    for (const auto value : tensor.to_vector<std::uint64_t>()) {
      texts.push_back(std::to_string(value));
    }
  } else {
    for (const auto value : tensor.to_vector<std::int64_t>()) {
      texts.push_back(std::to_string(value));
    }
  }
  return texts;
}

class Printer {
 public:
  Printer(const Shape& shape, const Tensor& shown)
      : shape_(shape), shown_(shown.shape()), elements_(element_texts(shown)) {
    for (const std::string& element : elements_) width_ = std::max(width_, element.size());
  }

  /// Appends the next block of the axes from `axis` on.
  void print(std::string& text, int axis) {
    if (axis == shape_.size()) {
      text += fmt::format("{:>{}}", elements_[next_++], width_);
      return;
    }
    const auto indent = static_cast<std::size_t>(axis) + 1;
    const std::string separator =
        axis + 1 == shape_.size() ? ", " : ",\n" + std::string(indent, ' ');
    text += '[';
    for (std::int64_t at = 0; at < shown_[axis]; ++at) {
      if (at > 0) text += separator;
      if (at == edge && shown_[axis] < shape_[axis]) text += "..." + separator;
      print(text, axis + 1);
    }
    text += ']';
  }

 private:
  Shape shape_;
  Shape shown_;
  std::vector<std::string> elements_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  std::string text = fmt::format("{} {} on {}\n", tensor.dtype(), tensor.shape(), tensor.device());
  if (tensor.numel() == 0) return text + "[]";
  const Tensor shown = tensor.numel() > most_shown_whole ? edges_of(tensor) : tensor;
  Printer(tensor.shape(), shown).print(text, 0);
  return text;
}

}  // namespace tenslet
