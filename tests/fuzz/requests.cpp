// The bodies of requests, to a server of tiny models on the loopback address.
#include <curl/curl.h>

#include <array>
#include <memory>
#include <optional>
#include <utility>

#include <tenslet/media.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/server.hpp>

#include "fuzz/target.hpp"
#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"
#include "models/tiny_whisper.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using models::Checkpoint;
using testing::Scratch;

/// Each is an endpoint below /v1/, and the file that holds what is sent to it.
constexpr std::array endpoints{"chat/completions", "completions", "embeddings", "rerank",
                               "audio/transcriptions"};

/// The media library has targets of its own, so any upload is this sound.
class Warble final : public media::AudioReader {
 public:
  std::span<const float> read() override { return std::exchange(unread_, {}); }
  std::optional<double> seconds() const override { return {}; }
  std::string warning() const override { return {}; }

 private:
  std::vector<float> samples_ = testing::warble(0.1);
  std::span<const float> unread_ = samples_;
};

void write_reranker(const Scratch& folder) {
  testing::write_tiny_bert(folder, "reranker");
  folder.write("reranker/config.json", testing::tiny_config(R"("id2label": {"0": "relevant"},
      "architectures": ["BertForSequenceClassification"])"));
  NamedTensors weights = testing::tiny_weights();
  const auto add_linear = [&](const std::string& name, std::int64_t outputs) {
    weights[name + ".weight"] = ones({outputs, testing::tiny_width}, float32, "cpu");
    weights[name + ".bias"] = ones({outputs}, float32, "cpu");
  };
  add_linear("pooler.dense", testing::tiny_width);
  add_linear("classifier", 1);
  save(folder / "reranker/model.safetensors", weights);
}

class Service {
 public:
  Service() {
    const Scratch folder;
    testing::write_tiny_gpt2(folder);
    folder.write("chat_template.jinja", tool_template);
    const Checkpoint gpt2(folder.path());
    // A short context keeps the answers short.
    server_.add("lm", *models::CausalLM::load(gpt2, float32, "cpu"), models::Tokenizer::load(gpt2),
                {.cache_tokens = 128, .max_sequences = 4});

    testing::write_tiny_bert(folder, "bert");
    server_.add("embed", models::SentenceEmbedder(Checkpoint(folder / "bert"), {.device = "cpu"}));
    write_reranker(folder);
    server_.add("rerank", models::Reranker(Checkpoint(folder / "reranker"), {.device = "cpu"}));

    const Scratch speech;
    testing::write_tiny_whisper(speech);
    server_.add("speech", models::Transcriber(Checkpoint(speech.path()), float32, "cpu"),
                [](const fs::path&, int) { return std::make_unique<Warble>(); });
    server_.start();
  }

  /// Throws FileError if the server refuses it.
  void post(const std::string& endpoint, const std::string& body) const {
    const char* type = endpoint.starts_with("audio/")
                           ? "Content-Type: multipart/form-data; boundary=B"
                           : "Content-Type: application/json";
    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(curl_slist_append(nullptr, type), "Expect:"), curl_slist_free_all);
    std::string answer;
    CURL* client = client_.get();
    curl_easy_setopt(client, CURLOPT_URL, (server_.url() + "/v1/" + endpoint).c_str());
    curl_easy_setopt(client, CURLOPT_PROXY, "");
    curl_easy_setopt(client, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(client, CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(client, CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
    curl_easy_setopt(client, CURLOPT_WRITEFUNCTION, append);
    curl_easy_setopt(client, CURLOPT_WRITEDATA, &answer);
    expect(curl_easy_perform(client) == CURLE_OK, "a request gets a whole response");
    long status = 0;
    curl_easy_getinfo(client, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 4) throw FileError(answer);
    if (status != 200 || answer.find("server_error") != std::string::npos) {
      throw std::logic_error("no request is the server's fault, but it says " + answer);
    }
  }

 private:
  static constexpr const char* tool_template =
      R"({% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}
{%- for m in messages %}{{ m.content }}{% for call in m.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}{% endfor %}{{ '!' * loud if loud }})";

  static std::size_t append(const char* bytes, std::size_t, std::size_t count, void* answer) {
    static_cast<std::string*>(answer)->append(bytes, count);
    return count;
  }

  server::Server server_{{.port = 0, .max_queue = 4}};
  /// One connection serves all the requests.
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> client_{curl_easy_init(), curl_easy_cleanup};
};

std::string form(std::initializer_list<std::pair<const char*, const char*>> parts) {
  std::string body;
  for (const auto& [name, content] : parts) {
    body.append("--B\r\nContent-Disposition: form-data; name=\"").append(name);
    body.append("\"\r\n\r\n").append(content).append("\r\n");
  }
  return body + "--B--\r\n";
}

Strings seeds() {
  return {R"({"model": "lm", "messages": [{"role": "system", "content": "a"}, {"role": "user",
      "content": [{"type": "text", "text": "b"}]}], "max_tokens": 3, "n": 2, "temperature": 0.5,
      "top_k": 4, "top_p": 0.9, "min_p": 0.1, "seed": 1, "repetition_penalty": 1.1, "stop": ["ab"],
      "presence_penalty": 1, "logit_bias": {"97": 5}, "logprobs": true, "top_logprobs": 2,
      "stream": true, "stream_options": {"include_usage": true}, "stop_token_ids": [3],
      "chat_template_kwargs": {"loud": 2}})",
          R"({"messages": [{"role": "assistant", "tool_calls": [{"id": "1", "function":
      {"name": "f", "arguments": "{}"}}]}, {"role": "tool", "tool_call_id": "1", "content": "2"}],
      "tools": [{"type": "function", "function": {"name": "f", "strict": true, "parameters":
      {"type": "object", "properties": {"x": {"enum": [1]}}}}}], "tool_choice": "required",
      "parallel_tool_calls": false, "max_completion_tokens": 4})",
          R"({"messages": [{"role": "user", "content": "a"}], "max_tokens": 4, "response_format":
      {"type": "json_schema", "json_schema": {"schema": {"items": {"maxLength": 2}}}}})",
          joined({"", R"({"prompt": ["ab", [1, 2]], "max_tokens": 2, "echo": true, "best_of": 1,
      "frequency_penalty": -1, "ignore_eos": true, "suffix": "", "logprobs": null})"}),
          joined({"", "", R"({"input": ["the cat", "a"], "encoding_format": "base64",
      "dimensions": 4, "truncate": true})",
                  R"({"query": "cat", "documents": ["the dog", {"text": "a"}], "top_n": 1,
      "return_documents": true, "raw_scores": false})"}),
          joined({"", "", "", "",
                  form({{"file", "sound"},
                        {"language", "de"},
                        {"temperature", "0"},
                        {"stream", "false"},
                        {"response_format", "verbose_json"},
                        {"timestamp_granularities[]", "segment"}})})};
}

std::string mutate_body(std::string input, std::minstd_rand& random) {
  const bool is_form = input.find("--B") != std::string::npos;
  return (is_form ? mutate_words : mutate_json)(std::move(input), random);
}

}  // namespace

std::vector<Target> request_targets() {
  const auto service = std::make_shared<std::optional<Service>>();
  const auto prepare = [service](const Scratch&) {
    service->emplace();
    return seeds();
  };
  const auto read = [service](const fs::path& folder) {
    for (const char* endpoint : endpoints) {
      if (!fs::exists(folder / endpoint)) continue;
      service->value().post(endpoint, testing::read_file(folder / endpoint));
    }
  };
  return {{"requests", {endpoints.begin(), endpoints.end()}, prepare, read, mutate_body}};
}

}  // namespace tenslet::fuzz
