// Lets the Python tests call the library. It answers each line of JSON on standard input with one
// on standard output, so one process, and one CUDA context, serves a whole run.
#include <nlohmann/json.hpp>

#include <iostream>

#include <tenslet/models/embedder.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/tokenizer.hpp>
#include <tenslet/tenslet.hpp>

namespace {

namespace ts = tenslet;
using Json = nlohmann::json;

std::string text(const Json& request, const char* key) { return request.at(key); }

ts::models::Checkpoint checkpoint(const Json& request) {
  return ts::models::Checkpoint(text(request, "model"));
}

/// Encodes each of "texts", which is a text or a pair, and decodes each of "ids" in two ways.
Json tokenize(const Json& request) {
  const auto tokenizer = ts::models::Tokenizer::load(checkpoint(request));
  ts::models::EncodeOptions options{.offsets = request.value("offsets", false)};
  if (request.contains("max_length")) options.max_length = request.at("max_length").get<int>();
  Json reply;
  for (const Json& sample : request.at("texts")) {
    const auto part = [&](int index) { return sample.at(index).get<std::string>(); };
    const ts::models::Tokens tokens = sample.is_string()
                                          ? tokenizer.tokenize(sample.get<std::string>(), options)
                                          : tokenizer.tokenize(part(0), part(1), options);
    reply["ids"].push_back(tokens.ids);
    reply["type_ids"].push_back(tokens.type_ids);
    Json& offsets = reply["offsets"].emplace_back(Json::array());
    for (const auto& [start, end, word, sequence] : tokens.offsets) {
      offsets.push_back({start, end, word, sequence});
    }
  }
  ts::models::Tokenizer::Stream stream(tokenizer);
  for (const Json& list : request.value("ids", Json::array())) {
    const auto ids = list.get<std::vector<std::int32_t>>();
    reply["texts"].push_back(tokenizer.decode(ids));
    std::string streamed;
    for (const std::int32_t id : ids) streamed += stream.push(id);
    reply["streamed"].push_back(streamed + stream.finish());
  }
  return reply;
}

/// For each of "chats", its text and ids, or the message of what was thrown.
Json apply_chat_template(const Json& request) {
  const auto tokenizer = ts::models::Tokenizer::load(checkpoint(request));
  Json results = Json::array();
  for (const Json& chat : request.at("chats")) {
    std::vector<ts::models::ChatMessage> messages;
    for (const Json& message : chat.at("messages")) {
      messages.push_back({.role = text(message, "role"), .fields = text(message, "json")});
    }
    const std::string tools = text(chat, "tools");
    const std::string variables = text(chat, "variables");
    const bool prompt = chat.at("add_generation_prompt");
    try {
      const std::string whole = tokenizer.apply_chat_template(messages, tools, prompt, variables);
      results.push_back({{"text", whole}});
      results.back()["ids"] = tokenizer.encode_chat(messages, tools, prompt, variables);
    } catch (const ts::Error& error) {
      results.push_back({{"refusal", error.what()}});
    }
  }
  return {{"results", results}};
}

/// Takes a compiled step of AdamW on each batch of ids, whose targets are the next ids.
Json train_gpt2(const Json& request) {
  const ts::Device device = text(request, "device");
  ts::models::Gpt2 model =
      ts::models::Gpt2::load(checkpoint(request), ts::parse_dtype(text(request, "dtype")), device);
  model.train();
  const ts::optim::AdamW optimizer(model.parameters(), {.lr = request.at("lr")});
  const auto step = ts::compile([&](const ts::Tensor& ids) {
    const ts::Tensor loss = ts::cross_entropy(model(ids.slice(1, 0, -1)), ids.slice(1, 1));
    loss.backward();
    optimizer.step({.max_grad_norm = 1.0});
    optimizer.zero_grad();
    return loss.detach();
  });
  const ts::Tensor batches = ts::load(text(request, "batches"), device).at("ids");
  Json losses = Json::array();
  for (std::int64_t at = 0; at < batches.size(0); ++at)
    losses.push_back(step(batches.select(0, at)).item());
  return {{"losses", losses}};
}

/// Embeds each group of texts in a call of its own.
Json embed(const Json& request) {
  const ts::models::SentenceEmbedder embedder(
      checkpoint(request), {ts::parse_dtype(text(request, "dtype")), text(request, "device")});
  Json values = Json::array();
  for (const Json& group : request.at("groups")) {
    for (const float value : embedder.embed(group).vectors.to_vector<float>())
      values.push_back(value);
  }
  return {{"values", values}};
}

Json copy_file(const Json& request) {
  const std::string source = text(request, "source");
  ts::save(text(request, "target"), ts::load(source, text(request, "device")),
           ts::load_metadata(source));
  return Json::object();
}

Json counts_since(const ts::Stats& before, ts::Device device) {
  const ts::Stats after = ts::stats(device);
  return {{"uploads", after.uploads - before.uploads},
          {"downloads", after.downloads - before.downloads},
          {"launches", after.launches - before.launches}};
}

/// The file holds an encoder block's parameters and its "input".
Json run_block(const Json& request) {
  const ts::Device device = text(request, "device");
  ts::NamedTensors tensors = ts::load(text(request, "source"), "cpu");
  const ts::Tensor input = tensors.extract("input").mapped();
  std::vector<std::byte> bytes(input.numel() * size_of(input.dtype()));
  input.read(bytes);

  ts::nn::EncoderBlock block(
      {.width = input.size(-1),
       .heads = request.at("heads"),
       .hidden = tensors.at("linear1.bias").numel(),
       .norm_first = request.at("norm_first"),
       .gelu = request.at("gelu") == "tanh" ? ts::Approximate::tanh : ts::Approximate::none},
      {.dtype = input.dtype(), .device = device, .fill = false});
  block.load_state_dict(tensors);
  std::function<ts::Tensor(const ts::Tensor&)> forward = block;
  if (request.at("compiled")) {
    forward = ts::compile([&](const ts::Tensor& x) { return block(x); });
    // What is then measured is a replay, and on other values than were traced.
    forward(ts::zeros(input.shape(), input.dtype(), device));
  }

  const ts::Stats start = ts::stats(device);
  const ts::Tensor x = ts::from_bytes(bytes, input.shape(), input.dtype(), device);
  const ts::Stats uploaded = ts::stats(device);
  const ts::Tensor y = forward(x);
  const Json inside = counts_since(uploaded, device);
  y.read(bytes);
  const Json total = counts_since(start, device);

  ts::save(text(request, "target"),
           {{"output", ts::from_bytes(bytes, y.shape(), y.dtype(), "cpu")}});
  return {{"inside", inside}, {"total", total}};
}

}  // namespace

int main() {
  const std::map<std::string, Json (*)(const Json&)> actions{
      {"tokenize", tokenize}, {"chat", apply_chat_template}, {"train_gpt2", train_gpt2},
      {"embed", embed},       {"copy", copy_file},           {"block", run_block}};
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      const Json request = Json::parse(line);
      reply = actions.at(text(request, "action"))(request);
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << reply << '\n' << std::flush;
  }
}
