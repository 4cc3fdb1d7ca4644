#include "similarities.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <tenslet/ops.hpp>

#include "terminal.hpp"

namespace tenslet::cli {
namespace {

constexpr std::int64_t max_matrix_rows = 8;
constexpr std::size_t max_neighbour_rows = 20;
constexpr std::size_t screen_columns = 96;
/// No more of a text can show on the screen.
constexpr std::size_t max_label_bytes = 1024;

Tensor unit_rows(std::span<const float> values, std::int64_t width) {
  const Tensor rows =
      from_bytes(std::as_bytes(values), {std::ssize(values) / width, width}, float32, "cpu");
  return rows / maximum(sqrt(sum(rows * rows, 1, true)), 1e-12);
}

}  // namespace

std::vector<float> Similarities::cosines_with(std::span<const float> vectors) const {
  return matmul(unit_rows(kept_vectors_, width_), unit_rows(vectors, width_).T())
      .to_vector<float>();
}

void Similarities::write(std::span<const Item> items, std::span<const float> values) {
  const auto label_of = [](const Item& item) {
    return Label{item.number, item.text.substr(0, max_label_bytes)};
  };
  // For each item, its row among those that are kept, if it is.
  std::vector<std::size_t> rows(items.size(), max_neighbour_rows);
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (!items[at].error.empty()) continue;
    ++count_;
    if (kept_.size() == max_neighbour_rows) continue;
    rows[at] = kept_.size();
    kept_.push_back({label_of(items[at])});
    kept_vectors_.insert(kept_vectors_.end(), items[at].values.begin(), items[at].values.end());
  }
  if (kept_.empty()) return;

  const std::vector<float> table = cosines_with(values);
  for (std::size_t row = 0; row < kept_.size(); ++row) {
    Kept& kept = kept_[row];
    for (std::size_t at = 0; at < items.size(); ++at) {
      // The NaN of an item that failed is never the larger.
      const float cosine = table[row * items.size() + at];
      if (rows[at] == row || !(cosine > kept.nearest_cosine)) continue;
      kept.nearest = label_of(items[at]);
      kept.nearest_cosine = cosine;
    }
  }
}

void Similarities::print_vector() const {
  const auto shown = std::span(kept_vectors_).first(std::min<std::size_t>(width_, 8));
  fmt::print("{}\n[{:.4f}{}]\n", excerpt(kept_[0].label.text, screen_columns),
             fmt::join(shown, ", "), std::ssize(shown) < width_ ? ", ..." : "");
  fmt::print("\nGive more {}s to compare them. --json and --out give the whole vector.\n",
             input_.noun());
}

void Similarities::print_matrix() const {
  const std::size_t count = kept_.size();
  const std::vector<float> table = cosines_with(kept_vectors_);
  // The pictures of a folder are one argument.
  const auto number_of = [&](std::size_t row) {
    const bool is_own = input_.is_from_file() || input_.kind() == ItemKind::text;
    return is_own ? kept_[row].label.number : static_cast<std::int64_t>(row + 1);
  };
  fmt::print("Cosine similarity\n{:>6}", input_.is_from_file() ? "line" : "");
  for (std::size_t row = 0; row < count; ++row) fmt::print("{:>7}", number_of(row));
  fmt::print("\n");
  for (std::size_t row = 0; row < count; ++row) {
    fmt::print("{:>6}{:7.3f}  {}\n", number_of(row),
               fmt::join(std::span(table).subspan(row * count, count), ""),
               excerpt(kept_[row].label.text, screen_columns - 8 - 7 * count));
  }
}

void Similarities::print_neighbours() const {
  constexpr std::size_t text_columns = 34;
  const std::vector<float> table = cosines_with(kept_vectors_);
  fmt::print("The nearest other {} to each, by cosine similarity\n", input_.noun());
  for (std::size_t row = 0; row < kept_.size(); ++row) {
    auto [label, nearest, cosine] = kept_[row];
    // Those of earlier chunks had gone by when this one was kept.
    for (std::size_t earlier = 0; earlier < row; ++earlier) {
      if (table[row * kept_.size() + earlier] <= cosine) continue;
      nearest = kept_[earlier].label;
      cosine = table[row * kept_.size() + earlier];
    }
    if (input_.kind() == ItemKind::picture) {
      fmt::print("{:6.3f}  {}  {}\n", cosine, printable(label.text), printable(nearest.text));
    } else {
      fmt::print("{:>6}  {:<{}} {:6.3f} {:>6}  {}\n", label.number,
                 excerpt(label.text, text_columns), text_columns + 3, cosine, nearest.number,
                 excerpt(nearest.text, text_columns));
    }
  }
  if (const std::int64_t rest = count_ - std::ssize(kept_); rest > 0) {
    fmt::print("... and {} more. --json and --out give every vector.\n", rest);
  }
}

void Similarities::print() const {
  if (count_ == 1) {
    print_vector();
  } else if (count_ <= max_matrix_rows) {
    print_matrix();
  } else {
    print_neighbours();
  }
}

}  // namespace tenslet::cli
