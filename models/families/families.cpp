// The registry's table. A new family is a file beside this one, and a row here.
#include <tenslet/models/bert.hpp>
#include <tenslet/models/convnext.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/modern_bert.hpp>
#include <tenslet/models/resnet.hpp>
#include <tenslet/models/vit.hpp>
#include <tenslet/models/whisper.hpp>

#include "families/bert_family.hpp"
#include "families/decoder_family.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

template <class Made, class Config>
std::shared_ptr<Network> make(const Checkpoint& checkpoint, DType dtype) {
  return std::make_shared<Made>(skeleton<Made>(checkpoint, Config::read(checkpoint), dtype));
}

/// An encoder has a row for itself, and one for each of its heads.
void add_encoder(std::vector<Family>& all, std::string_view model_type, std::string_view name,
                 Family::Make make_encoder) {
  const std::string start(name);
  all.push_back({model_type, {start + "Model", start + "ForMaskedLM"}, Task::embed, make_encoder});
  all.push_back(
      {model_type, {classifier_architecture(name, false)}, Task::classify_texts, make_encoder});
  all.push_back({model_type, {classifier_architecture(name, true)}, Task::tag, make_encoder});
}

/// A network of pictures has a row with its head, and one without.
void add_image_network(std::vector<Family>& all, std::string_view model_type,
                       const std::string& name, Family::Make make_network) {
  all.push_back({model_type, {name + "ForImageClassification"}, Task::classify, make_network});
  all.push_back({model_type, {name + "Model"}, Task::embed_pictures, make_network});
}

std::vector<Family> list_families() {
  std::vector<Family> all{
      {"gpt2", {"GPT2LMHeadModel", "GPT2Model"}, Task::generate, make<Gpt2, Gpt2Config>},
      {"resnet", {"ResNetForImageClassification"}, Task::classify, make<ResNet, ResNetConfig>},
      {"whisper",
       {"WhisperForConditionalGeneration", "WhisperModel"},
       Task::transcribe,
       make<Whisper, WhisperConfig>},
  };
  for (const BertFamily& family : bert_families()) {
    add_encoder(all, family.defaults.model_type, family.name, make<Bert, BertConfig>);
  }
  add_encoder(all, "modernbert", "ModernBert", make<ModernBert, ModernBertConfig>);
  add_image_network(all, "vit", "ViT", make<Vit, VitConfig>);
  add_image_network(all, "dinov2", "Dinov2", make<Vit, VitConfig>);
  add_image_network(all, "convnext", "ConvNext", make<ConvNext, ConvNextConfig>);
  for (const DecoderFamily& family : decoder_families()) {
    all.push_back({.model_type = family.defaults.model_type,
                   .architectures = {std::string(family.architecture)},
                   .task = Task::generate,
                   .make = make<Llama, LlamaConfig>,
                   .keeps_dtype = true,
                   .can_embed = true});
  }
  return all;
}

}  // namespace

const std::vector<BertFamily>& bert_families() {
  static const std::vector all{bert_family(), roberta_family(), xlm_roberta_family(),
                               distilbert_family(), mpnet_family()};
  return all;
}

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
