// Reads and checks einsum's equation. The work is in contraction.cpp.
#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <tenslet/math.hpp>

#include "base/check.hpp"
#include "ops/contraction.hpp"

namespace tenslet {
namespace {

/// A letter's label is its position here. The labels of the axes that "..." stands for come next.
constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr std::string_view ellipsis = "...";
constexpr int letter_count = static_cast<int>(letters.size());
static_assert(letter_count + max_rank <= ops::label_count);

/// The subscripts of one operand, or of the output.
class Subscripts {
 public:
  Subscripts(std::string_view equation, std::string_view text)
      : letters_(text), ellipsis_at_(text.find(ellipsis)) {
    if (has_ellipsis()) letters_.erase(ellipsis_at_, ellipsis.size());
    require(letters_.find_first_not_of(letters) == std::string::npos,
            "einsum: subscripts are letters and at most one '...', but '{}' has '{}'", equation,
            text);
  }

  bool has_ellipsis() const { return ellipsis_at_ != std::string::npos; }
  int named_axes() const { return static_cast<int>(letters_.size()); }

  /// With `unnamed` axes for the ellipsis, which are aligned at the right so that they broadcast.
  Dims labels(int unnamed) const {
    require(named_axes() + unnamed <= max_rank,
            "einsum: the result would have {} axes, not at most {}", named_axes() + unnamed,
            max_rank);
    Dims labels;
    for (const char letter : letters_) labels.push_back(static_cast<int>(letters.find(letter)));
    for (int at = 0; at < unnamed; ++at) {
      labels.insert(static_cast<int>(ellipsis_at_), letter_count + at);
    }
    return labels;
  }

 private:
  std::string letters_;
  std::size_t ellipsis_at_;
};

std::string_view spelling(std::int64_t label) {
  return label < letter_count ? letters.substr(static_cast<std::size_t>(label), 1) : ellipsis;
}

/// What the operands have shown of one label.
struct Use {
  int count = 0;
  std::int64_t size = 1;
};
using Uses = std::array<Use, ops::label_count>;

void note_uses(std::string_view equation, const ops::Labelled& x, Uses& uses) {
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    const std::int64_t label = x.labels[axis];
    const std::int64_t size = x.tensor.size(axis);
    const auto first = static_cast<int>(std::ranges::find(x.labels, label) - x.labels.begin());
    require(size == x.tensor.size(first),
            "einsum: in '{}', '{}' takes a diagonal of {}, whose sizes differ", equation,
            spelling(label), x.tensor.shape());
    Use& use = uses[static_cast<std::size_t>(label)];
    require(size == use.size || size == 1 || use.size == 1,
            "einsum: in '{}', '{}' has the size {}, but then {} in {}", equation, spelling(label),
            use.size, size, x.tensor.shape());
    if (size != 1) use.size = size;
    ++use.count;
  }
}

/// "...", and then the letters that appear once.
std::string implicit_output(const Uses& uses) {
  std::string output(ellipsis);
  for (std::size_t label = 0; label < letters.size(); ++label) {
    if (uses[label].count == 1) output += letters[label];
  }
  return output;
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  std::string_view inputs = std::string_view(text).substr(0, arrow);
  const auto count = std::ranges::count(inputs, ',') + 1;
  require(count == std::ssize(operands), "einsum: '{}' is for {} operands, but got {}", equation,
          count, operands.size());

  std::vector<ops::Labelled> labelled;
  Uses uses{};
  int most_unnamed = 0;
  for (const Tensor& operand : operands) {
    const std::string_view own = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(own.size() + 1, inputs.size()));
    const Subscripts subscripts(equation, own);
    const int unnamed = operand.rank() - subscripts.named_axes();
    require(unnamed == 0 || (unnamed > 0 && subscripts.has_ellipsis()),
            "einsum: in '{}', '{}' does not fit the axes of {}", equation, own, operand.shape());
    most_unnamed = std::max(most_unnamed, unnamed);
    labelled.push_back({operand, subscripts.labels(unnamed)});
    note_uses(equation, labelled.back(), uses);
  }

  const Subscripts result(
      equation, arrow == std::string::npos ? implicit_output(uses) : text.substr(arrow + 2));
  const Dims output = result.labels(result.has_ellipsis() ? most_unnamed : 0);
  for (const std::int64_t label : output) {
    require(
        uses[static_cast<std::size_t>(label)].count > 0 && std::ranges::count(output, label) == 1,
        "einsum: in '{}', the output's '{}' must appear there once, and in an operand", equation,
        spelling(label));
  }
  return ops::contract("einsum", std::move(labelled), output);
}

}  // namespace tenslet
