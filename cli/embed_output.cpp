#include "embed_output.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include <tenslet/ops.hpp>

#include "terminal.hpp"

namespace tenslet::cli {
namespace {

constexpr std::int64_t max_matrix_texts = 8;
constexpr std::int64_t max_neighbour_rows = 20;
constexpr std::size_t screen_columns = 96;

std::string excerpt(std::string_view text, std::size_t columns) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return printable(text, columns);
}

/// The cosines between each of the first `rows` vectors and all of them, row by row.
std::vector<float> cosines(const Tensor& vectors, std::int64_t rows) {
  const Tensor units = vectors / maximum(sqrt(sum(vectors * vectors, 1, true)), 1e-12);
  return matmul(units.slice(0, 0, rows), units.T()).to_vector<float>();
}

void print_vector(const Texts& input, const Tensor& vectors) {
  constexpr std::int64_t shown = 8;
  fmt::print("{}\n[{:.4f}{}]\n", excerpt(input.texts[0], screen_columns),
             fmt::join(vectors.slice(1, 0, shown).to_vector<float>(), ", "),
             vectors.size(1) > shown ? ", ..." : "");
  fmt::print("\nGive more texts to compare them. --json and --out give the whole vector.\n");
}

void print_matrix(const Texts& input, const Tensor& vectors) {
  const std::size_t count = input.texts.size();
  const std::vector<float> table = cosines(vectors, vectors.size(0));
  fmt::print("Cosine similarity\n{:>6}{:>7}\n", input.from_file ? "line" : "",
             fmt::join(input.numbers, ""));
  for (std::size_t row = 0; row < count; ++row) {
    fmt::print("{:>6}{:7.3f}  {}\n", input.numbers[row],
               fmt::join(std::span(table).subspan(row * count, count), ""),
               excerpt(input.texts[row], screen_columns - 8 - 7 * count));
  }
}

void print_neighbours(const Texts& input, const Tensor& vectors) {
  constexpr std::size_t text_columns = 34;
  const std::int64_t count = vectors.size(0);
  const std::int64_t rows = std::min(count, max_neighbour_rows);
  std::vector<float> table = cosines(vectors, rows);

  fmt::print("The nearest other text to each, by cosine similarity\n");
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::span<float> scores = std::span(table).subspan(row * count, count);
    scores[row] = -2;
    const std::int64_t nearest = std::ranges::max_element(scores) - scores.begin();
    fmt::print("{:>6}  {:<{}} {:6.3f} {:>6}  {}\n", input.numbers[row],
               excerpt(input.texts[row], text_columns), text_columns + 3, scores[nearest],
               input.numbers[nearest], excerpt(input.texts[nearest], text_columns));
  }
  if (rows < count)
    fmt::print("... and {} more. --json and --out give every vector.\n", count - rows);
}

}  // namespace

void print_embeddings_json(const Texts& input, const Tensor& vectors) {
  fmt::print("{{\"embeddings\": [");
  for (std::int64_t row = 0; row < vectors.size(0); ++row) {
    // Each number is the shortest that reads back as the same float32.
    fmt::print("{}\n[{}]", row > 0 ? "," : "",
               fmt::join(vectors.select(0, row).to_vector<float>(), ", "));
  }
  fmt::print("\n]");
  if (input.from_file) fmt::print(",\n\"lines\": [{}]", fmt::join(input.numbers, ", "));
  fmt::print("}}\n");
}

void print_similarities(const Texts& input, const Tensor& vectors) {
  if (vectors.size(0) == 1) {
    print_vector(input, vectors);
  } else if (vectors.size(0) <= max_matrix_texts) {
    print_matrix(input, vectors);
  } else {
    print_neighbours(input, vectors);
  }
}

}  // namespace tenslet::cli
