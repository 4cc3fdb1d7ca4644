// What the families of pictures share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/nn.hpp>

#include "loading/config_fields.hpp"

namespace tenslet::models {

/// Lists `model_type`, `architectures` and the labels. `stem` starts the names of the family's
/// architectures. There are no labels if the file's is `stem` + "Model", which has no head.
void list_image_head(ConfigFields& fields, std::string_view model_type, const std::string& stem,
                     std::vector<std::string>& labels, bool& multi_label);

/// Throws ArgumentError unless they are floats [batch, channels, height, width].
void check_pixels(std::string_view network, const Tensor& pixels, std::int64_t channels);

/// A parameter's first values, which are normal. It takes no memory unless `init` allocates.
Tensor initial_values(const Shape& shape, double mean, double deviation, const nn::Init& init);

}  // namespace tenslet::models
