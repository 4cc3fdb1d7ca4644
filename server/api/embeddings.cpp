#include "api/embeddings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/base64.hpp"

namespace tenslet::server {
namespace {

constexpr std::int64_t most_inputs = 2048;
/// Enough to fill a GPU, and few enough that a large request keeps a small one waiting only
/// briefly.
constexpr std::size_t texts_in_batch = 512;

std::vector<std::string> read_texts(Field input) {
  const Json& value = input.json();
  if (value.is_array() && !value.empty() && (value[0].is_number() || value[0].is_array())) {
    input.fail("must be text, since a client's tokens are seldom this model's",
               "unsupported_value");
  }
  std::vector<std::string> texts = input.strings(most_inputs);
  if (texts.empty()) input.reject("a string, or a list of at least one");
  return texts;
}

double norm_of(const std::vector<float>& vector) {
  return std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
}

/// Keeps its first elements, and its norm.
void shorten(std::vector<float>& vector, std::int64_t dimensions) {
  if (std::ssize(vector) == dimensions) return;
  const double before = norm_of(vector);
  vector.resize(dimensions);
  const double after = norm_of(vector);
  if (after == 0) return;
  for (float& element : vector) element = static_cast<float>(element * before / after);
}

}  // namespace

Embedder::Embedder(models::SentenceEmbedder model, std::int64_t max_queue)
    : model_(std::move(model)),
      batcher_(std::bind_front(&Embedder::embed_batch, this), texts_in_batch, max_queue) {}

std::vector<Embedder::Embedding> Embedder::embed_batch(
    const std::vector<std::string>& texts) const {
  const models::Embeddings result = model_.embed(texts);
  const std::vector<float> values = result.vectors.to_vector<float>();
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw Error("embed: the values are not finite. If they overflow float16, use another dtype");
  }
  std::vector<Embedding> embeddings;
  for (auto row = values.begin(); row != values.end(); row += model_.dimensions()) {
    embeddings.push_back({{row, row + model_.dimensions()}});
  }
  for (const std::int64_t text : result.truncated) embeddings[text].is_truncated = true;
  return embeddings;
}

HttpResponse Embedder::embed(Field body, HttpRequest& request) {
  const std::vector<std::string> texts = read_texts(body.need("input"));
  const bool is_base64 = body.take("encoding_format").one_of({"float", "base64"}) == "base64";
  const std::int64_t dimensions =
      body.take("dimensions").integer(1, model_.dimensions()).value_or(model_.dimensions());
  const bool truncates = body.take("truncate").boolean().value_or(false);
  body.ignore({"user"});
  body.refuse_rest();

  const auto check_length = [&](std::size_t text, bool is_truncated) {
    if (!is_truncated || truncates) return;
    Field(nullptr, "input")
        .fail(
            fmt::format("has more than the model's {} tokens in its text at index {}. Shorten it, "
                        "or send \"truncate\": true",
                        model_.max_length(), text),
            "context_length_exceeded");
  };
  std::int64_t tokens = 0;
  std::vector<Embedding> embeddings;
  {
    decltype(batcher_)::Ticket ticket(batcher_, request.client);
    for (std::size_t at = 0; at < texts.size(); ++at) {
      const models::Tokens text =
          model_.tokenizer().tokenize(texts[at], {.max_length = model_.max_length()});
      check_length(at, text.truncated);
      tokens += std::ssize(text.ids);
    }
    embeddings = ticket.run(texts);
  }
  request.report.input_tokens = tokens;

  // As Json, the numbers would be doubles, with twice the digits.
  std::string data;
  for (std::size_t at = 0; at < embeddings.size(); ++at) {
    auto& [vector, is_truncated] = embeddings[at];
    // The model's own prompt may have taken the room.
    check_length(at, is_truncated);
    shorten(vector, dimensions);
    const std::string value = is_base64
                                  ? fmt::format("\"{}\"", base64(std::as_bytes(std::span(vector))))
                                  : fmt::format("[{}]", fmt::join(vector, ","));
    data += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{}}})",
                        at > 0 ? "," : "", at, value);
  }
  const Json usage{{"prompt_tokens", tokens}, {"total_tokens", tokens}};
  return {.body = fmt::format(R"({{"object":"list","data":[{}],"model":{},"usage":{}}})", data,
                              text_of(request.report.model), text_of(usage))};
}

}  // namespace tenslet::server
