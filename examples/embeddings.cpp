// Embeds three sentences, and prints how alike they are. Takes a model's folder or hub id.
#include <iostream>

#include <tenslet/hub.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/tenslet.hpp>

namespace ts = tenslet;

int main(int argc, char** argv) {
  try {
    const char* name = argc > 1 ? argv[1] : "sentence-transformers/all-MiniLM-L6-v2";
    const auto model = ts::hub::load<ts::models::SentenceEmbedder>(name);
    const ts::Tensor vectors =
        model.embed({"A cat sits on the mat.", "A kitten rests on a rug.", "Rates rose."}).vectors;
    std::cout << ts::to_string(ts::matmul(vectors, vectors.T())) << '\n';
  } catch (const ts::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
