// The tasks on texts.
#include <fmt/core.h>
#include <nanobind/stl/map.h>

#include <tenslet/models/embedder.hpp>
#include <tenslet/models/text_classifier.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::EncoderWithHead;
using models::Entities;
using models::Entity;
using models::Predictions;
using models::SentenceEmbedder;

/// A string, or a sequence of them.
using Texts = nb::object;

bool is_one(const Texts& texts) { return nb::isinstance<nb::str>(texts); }

/// A lone surrogate stays in the bytes, so that the task rejects that text by its index.
std::string utf8_of(nb::handle text) {
  if (std::string valid; nb::try_cast(text, valid)) return valid;
  const nb::bytes bytes(text.attr("encode")("utf-8", "surrogatepass"));
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> strings_in(const char* task, const Texts& texts) {
  if (PySequence_Check(texts.ptr()) == 0 || is_one(texts) || nb::isinstance<nb::bytes>(texts)) {
    throw nb::type_error(fmt::format("{}: expected a sequence of strings, but got {}", task,
                                     nb::inst_name(texts).c_str())
                             .c_str());
  }
  std::vector<std::string> strings;
  for (const nb::handle text : texts) {
    if (!nb::isinstance<nb::str>(text)) {
      throw nb::type_error(fmt::format("{}: expected a string at index {}, but got {}", task,
                                       strings.size(), nb::inst_name(text).c_str())
                               .c_str());
    }
    strings.push_back(utf8_of(text));
  }
  return strings;
}

/// Runs a task's form for lists without the GIL, on a list of one if `texts` is a string.
template <class Task>
auto run(const char* name, const Texts& texts, const Task& task) {
  const std::vector<std::string> list =
      is_one(texts) ? std::vector{utf8_of(texts)} : strings_in(name, texts);
  const Interruptible interruptible;
  return task(list);
}

template <class Result>
using OneOrMany = std::variant<Result, std::vector<Result>>;

template <class Result>
OneOrMany<Result> as_given(const Texts& texts, std::vector<Result> results) {
  if (is_one(texts)) return std::move(results.front());
  return results;
}

void warn_of_truncation(const char* task, std::int64_t max_length,
                        const std::vector<std::int64_t>& truncated) {
  if (truncated.empty()) return;
  nb::module_::import_("warnings")
      .attr("warn")(fmt::format(
          "{}: read only the first {} tokens of {} of the texts, starting with number {}", task,
          max_length, truncated.size(), truncated.front()));
}

Tensor embed(const SentenceEmbedder& self, const Texts& texts,
             const std::optional<std::string>& prompt_name) {
  const auto result =
      run("embed", texts, [&](const auto& list) { return self.embed(list, prompt_name); });
  warn_of_truncation("embed", self.max_length(), result.truncated);
  return is_one(texts) ? result.vectors.select(0, 0) : result.vectors;
}

std::vector<float> rerank(const models::Reranker& self, const std::string& query,
                          const Texts& documents) {
  const std::vector<std::string> list = strings_in("rerank", documents);
  models::Relevance result;
  {
    const Interruptible interruptible;
    result = self.rerank(query, list);
  }
  warn_of_truncation("rerank", self.max_length(), result.truncated);
  return std::move(result.logits);
}

OneOrMany<Predictions> classify(const models::TextClassifier& self, const Texts& texts,
                                std::int64_t top) {
  std::vector<Predictions> predictions;
  std::vector<std::int64_t> truncated;
  const auto task = [&](const auto& list) { return self.classify(list, top); };
  for (auto& result : run("classify", texts, task)) {
    if (result.truncated) truncated.push_back(std::ssize(predictions));
    predictions.push_back(std::move(result.value));
  }
  warn_of_truncation("classify", self.max_length(), truncated);
  return as_given(texts, std::move(predictions));
}

OneOrMany<Entities> tag(const models::Tagger& self, const Texts& texts) {
  const auto task = [&](const std::vector<std::string>& list) {
    std::vector<Entities> found = self.tag(list);
    for (std::size_t at = 0; at < list.size(); ++at) {
      found[at] = models::in_characters(list[at], std::move(found[at]));
    }
    return found;
  };
  return as_given(texts, run("tag", texts, task));
}

void bind_embedder(nb::module_& module) {
  nb::class_<SentenceEmbedder, models::Model> embedder(
      module, "SentenceEmbedder", "Turns texts into vectors, as sentence-transformers does.");
  def(embedder, "forward", &SentenceEmbedder::operator(), "ids"_a, "keep"_a,
      "For training: ids [batch, length] and a bool `keep`, which is False at the padding at the\n"
      "ends of the rows, give float32 [batch, dimensions].");
  embedder
      .def("embed", &embed, "texts"_a, "prompt_name"_a = nb::none(),
           nb::sig("def embed(self, texts: str | collections.abc.Sequence[str],"
                   " prompt_name: str | None = None) -> tenslet._core.Tensor"),
           "float32 [texts, dimensions] on the CPU, or one vector for one string. Warns if a text\n"
           "has more than `max_length` tokens, since the rest of it is not read. `prompt_name` is\n"
           "one of the `prompts`, which then goes before each text.")
      .def_prop_ro("dimensions", &SentenceEmbedder::dimensions)
      .def_prop_ro("max_length", &SentenceEmbedder::max_length)
      .def_prop_ro("prompts", &SentenceEmbedder::prompts)
      .def("__repr__", [](const SentenceEmbedder& self) {
        return fmt::format("<SentenceEmbedder: {} dimensions, {}>", self.dimensions(),
                           self.describe_head());
      });
}

void bind_entity(nb::module_& module) {
  nb::class_<Entity>(module, "Entity", "`text[start:end]` is what it is called in the text.")
      .def_ro("label", &Entity::label)
      .def_ro("score", &Entity::score)
      .def_ro("start", &Entity::start)
      .def_ro("end", &Entity::end)
      .def("__repr__", [](const Entity& self) {
        return fmt::format("<Entity {:.3f}: {} at {}:{}>", self.score,
                           nb::repr(nb::cast(self.label)).c_str(), self.start, self.end);
      });
}

void bind_heads(nb::module_& module) {
  nb::class_<EncoderWithHead, models::Network> base(
      module, "EncoderWithHead", "An encoder whose head gives a logit for each label.");
  def(base, "forward", &EncoderWithHead::operator(), "ids"_a, "keep"_a = nb::none(),
      "token_types"_a = nb::none(),
      "For training: takes what a TextEncoder does, and gives the logits [batch, labels], or\n"
      "for a Tagger [batch, length, labels].");
  base.def_prop_ro("labels", &EncoderWithHead::labels)
      .def_prop_ro("max_length", &EncoderWithHead::max_length);

  nb::class_<models::TextClassifier, EncoderWithHead>(module, "TextClassifier", "Labels texts.")
      .def("classify", &classify, "texts"_a, "top"_a = 5,
           nb::sig("def classify(self, texts: str | collections.abc.Sequence[str], top: int = 5)"
                   " -> typing.Any"),
           "The likeliest `Prediction`s for a text or, given a list, a list of those for each.\n"
           "Warns if a text has more than `max_length` tokens.");
  nb::class_<models::Reranker, EncoderWithHead>(module, "Reranker",
                                                "Scores how well documents answer a query.")
      .def("rerank", &rerank, "query"_a, "documents"_a,
           nb::sig("def rerank(self, query: str, documents: collections.abc.Sequence[str])"
                   " -> list[float]"),
           "A logit for each document, in their order. A higher one is a better match. Warns if a\n"
           "document and the query together have more than `max_length` tokens.");
  nb::class_<models::Tagger, EncoderWithHead>(module, "Tagger", "Finds named entities.")
      .def("tag", &tag, "texts"_a,
           nb::sig("def tag(self, texts: str | collections.abc.Sequence[str]) -> typing.Any"),
           "The `Entity`s of a text of any length or, given a list, a list of those for each.");
}

}  // namespace

void bind_text_tasks(nb::module_& module) {
  bind_embedder(module);
  bind_entity(module);
  bind_heads(module);
}

}  // namespace tenslet::python
