// The registry's table. A new family is a file beside this one, and a row here.
#include <tenslet/models/bert.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/resnet.hpp>
#include <tenslet/models/whisper.hpp>

#include "families/decoder_family.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

template <class Made, class Config>
std::shared_ptr<Network> make(const Checkpoint& checkpoint, DType dtype) {
  return std::make_shared<Made>(skeleton<Made>(checkpoint, Config::read(checkpoint), dtype));
}

std::vector<Family> list_families() {
  std::vector<Family> all{
      {"bert",
       {"BertModel", "BertForMaskedLM", "BertForPreTraining"},
       Task::embed,
       make<Bert, BertConfig>},
      {"gpt2", {"GPT2LMHeadModel", "GPT2Model"}, Task::generate, make<Gpt2, Gpt2Config>},
      {"resnet", {"ResNetForImageClassification"}, Task::classify, make<ResNet, ResNetConfig>},
      {"whisper",
       {"WhisperForConditionalGeneration", "WhisperModel"},
       Task::transcribe,
       make<Whisper, WhisperConfig>},
  };
  for (const DecoderFamily& family : decoder_families()) {
    all.push_back({.model_type = family.defaults.model_type,
                   .architectures = {family.architecture},
                   .task = Task::generate,
                   .make = make<Llama, LlamaConfig>,
                   .keeps_dtype = true});
  }
  return all;
}

}  // namespace

const std::vector<DecoderFamily>& decoder_families() {
  static const std::vector all{llama_family(), mistral_family(), qwen2_family(),
                               qwen3_family(), gemma3_family(),  phi3_family()};
  return all;
}

const std::vector<Family>& families() {
  static const std::vector<Family> all = list_families();
  return all;
}

}  // namespace tenslet::models
