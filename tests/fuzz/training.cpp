// What `finetune` reads: data sets, adapters and checkpoints. And the arrays that `run` reads.
#include <memory>
#include <optional>

#include <tenslet/lora.hpp>
#include <tenslet/models/adapter.hpp>
#include <tenslet/models/llama.hpp>
#include <tenslet/models/trainer.hpp>

#include "fuzz/target.hpp"
#include "models/tiny_gpt2.hpp"
#include "npy.hpp"
#include "training_data.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using models::CausalLM;
using models::Checkpoint;
using testing::read_file;
using testing::Scratch;

std::shared_ptr<CausalLM> load_model(const fs::path& folder) {
  return CausalLM::load(Checkpoint(folder), float32, "cpu");
}

Strings data_seeds() {
  return {
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", )"
      R"("weight": 1, "tool_calls": []}], "tools": [{"name": "f"}]})"
      "\r\n\n"
      R"({"prompt": [{"role": "User", "content": [{"type": "text", "text": "a"}]}], )"
      R"("completion": [{"role": "assistant", "content": "b"}]})"
      "\n"
      R"({"prompt": "a", "completion": "b"})"
      "\n"
      R"({"Text": "caf\u00e9"})",
      joined({"", R"({"text": "a", "label": 1})"
                  "\n"
                  R"({"text": "b", "label": "no"})"}),
      joined({"", "", "\xEF\xBB\xBFsep=;\r\n ; Text ; label ;\r\n0 ; \"a \"\" ;\nb\" ; é ;\r;;\n"}),
      joined({"", "", "", "\n a b \r\n\r\n c \n"})};
}

std::string mutate_rows(std::string input, std::minstd_rand& random) {
  const bool is_json = input.find('{') != std::string::npos;
  return (is_json ? mutate_json : mutate_words)(std::move(input), random);
}

Target data_target() {
  struct Fixed {
    std::shared_ptr<CausalLM> model;
    std::optional<models::Tokenizer> tokenizer;
  };
  const auto fixed = std::make_shared<Fixed>();
  const auto prepare = [fixed](const Scratch& folder) {
    testing::write_tiny_gpt2(folder);
    folder.write("chat_template.jinja",
                 "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
                 "<|endoftext|>{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
    *fixed = {load_model(folder.path()), models::Tokenizer::load(Checkpoint(folder.path()))};
    return data_seeds();
  };
  const auto read = [fixed](const fs::path& folder) {
    if (fs::exists(folder / "chats.jsonl")) {
      models::Examples examples(*fixed->model, fixed->tokenizer.value());
      cli::DataSource{folder / "chats.jsonl"}.read_examples(examples);
      expect(examples.size() > 0 && examples.longest() <= testing::tiny_gpt2_positions,
             "a data set has examples, and they fit");
    }
    for (const char* name : {"labels.jsonl", "labels.csv"}) {
      if (!fs::exists(folder / name)) continue;
      expect(!cli::DataSource{folder / name}.read_labelled_texts().labels().empty(),
             "a data set has a label");
    }
    if (fs::exists(folder / "text.txt")) {
      cli::DataSource{folder / "text.txt"}.read_stream(fixed->tokenizer.value());
    }
  };
  return {"data",
          {"chats.jsonl", "labels.jsonl", "labels.csv", "text.txt"},
          prepare,
          read,
          mutate_rows};
}

Strings adapter_seeds(const Scratch& folder) {
  testing::write_tiny_gpt2(folder);
  const std::shared_ptr model = load_model(folder.path());
  nn::add_lora(*model, {.rank = 1, .targets = {"c_attn"}});
  models::save_adapter(*model, folder / "adapter");
  return {joined({read_file(folder / "adapter" / models::adapter_config_file),
                  read_file(folder / "adapter" / models::adapter_weights_file)})};
}

void read_adapter(const fs::path& folder) {
  const std::shared_ptr model = load_model(folder);
  models::load_adapter(*model, Checkpoint(folder / "adapter"));
  (*model)(zeros({1, 2}, int32, "cpu"));
}

models::Trainer tiny_trainer() {
  manual_seed(0);
  const models::Llama model(
      {.vocabulary = 4, .positions = 2, .width = 2, .layers = 1, .heads = 1, .hidden = 1},
      {.device = "cpu"});
  return {model, std::vector<std::int32_t>(9, 1), {.steps = 3, .batch = 2, .length = 2}};
}

Strings checkpoint_seeds(const Scratch& folder) {
  models::Trainer trainer = tiny_trainer();
  trainer.step();
  trainer.evaluate();
  trainer.save(folder / "checkpoint");
  return {read_file(folder / "checkpoint")};
}

void read_checkpoint(const fs::path& folder) {
  models::Trainer trainer = tiny_trainer();
  trainer.resume(folder / "checkpoint");
  try {
    trainer.step();
  } catch (const Error& error) {
    // Weights may be any numbers.
    if (!std::string_view(error.what()).starts_with("training: the loss is")) throw;
  }
}

/// The header's length stays right.
std::string mutate_in_place(std::string input, std::minstd_rand& random) {
  const std::size_t at = input.find_first_of("0123456789", random() % (input.size() + 1));
  if (at != std::string::npos) input[at] = "0123456789-"[random() % 11];
  return input;
}

Strings array_seeds(const Scratch&) {
  return {cli::npy_bytes(ones({2, 3}, float32, "cpu")), cli::npy_bytes(ones({5}, bool_, "cpu"))};
}

void read_array(const fs::path& folder) {
  const Tensor array = cli::read_npy(folder / "array.npy", "cpu");
  expect(array.numel() * size_of(array.dtype()) < fs::file_size(folder / "array.npy"),
         "an array holds no more than its file");
}

}  // namespace

std::vector<Target> training_targets() {
  const std::string adapter = "adapter/";
  return {data_target(),
          {"adapter",
           {adapter + models::adapter_config_file, adapter + models::adapter_weights_file},
           adapter_seeds,
           read_adapter},
          {"checkpoint", {"checkpoint"}, checkpoint_seeds, read_checkpoint, mutate_in_place},
          {"npy", {"array.npy"}, array_seeds, read_array, mutate_number}};
}

}  // namespace tenslet::fuzz
