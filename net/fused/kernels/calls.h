// How a kernel becomes an MXNet extension operator. patterns.py sets the attributes, and rewrite.py adds for each
// input its index under its role's name (such as `x` or `filters`), and `requires_grad`, with a 0 or 1 for each input.
//
// The outputs are y, then perhaps what the forward pass saves for the backward pass, and then what gradient_flow.py
// asks for: y's moments if there is `gives_moments`, and as many placeholders of y's shape as `extra_readers` says.
#pragma once
#include <mxnet/lib_api.h>

#include <sstream>

#include "output.h"

namespace fused {

struct Attribute {
  std::string name, text;
  double number;  // 0 unless the text is one
};
using Attributes = std::vector<Attribute>;
using Given = std::unordered_map<std::string, std::string>;
using Shape = std::vector<unsigned>;
using Tensor = mxnet::ext::MXTensor;

// MXNet copies each attribute several times at every call, which for a small layer costs as much as the work. So they
// come as one, `options`, with words such as stride=2, and each such text is parsed once.
inline const Attributes& Parsed(const Given& given) {
  static thread_local std::unordered_map<std::string, Attributes> known;
  const auto [found, is_new] = known.try_emplace(given.at("options"));
  if (!is_new) return found->second;
  std::istringstream words(found->first);
  for (std::string name, value; std::getline(words, name, '=') && std::getline(words, value, ' ');)
    found->second.push_back({name, value, std::strtod(value.c_str(), nullptr)});
  return found->second;
}

// One run of an operator, forward or backward. An absent input is an empty map, and an absent attribute is 0.
struct Call {
  const Attributes& attributes;
  long own_outputs;  // y, and what is saved
  Tensor *inputs, *outputs, *output_gradients, *input_gradients;

  const Attribute* Find(std::string_view name) const {
    for (const Attribute& each : attributes) {
      if (each.name == name) return &each;
    }
    return nullptr;
  }
  bool Has(std::string_view name) const { return Find(name); }
  std::string Text(std::string_view name) const { return Has(name) ? Find(name)->text : ""; }
  double operator[](std::string_view name) const {
    const Attribute* found = Find(name);
    return found ? found->number : 0;
  }
  long Int(std::string_view name) const { return (*this)[name]; }
  Window GetWindow() const { return {Int("height"), Int("width"), Int("stride"), Int("pad"), Int("dilation")}; }

  long Outputs() const { return own_outputs + Has("gives_moments") + Int("extra_readers"); }

  Map In(const char* role) const { return Has(role) ? AsMap(inputs[Int(role)]) : Map{}; }
  // It has the input's shape even if it is not wanted. ROLE_gradient names another input that receives it.
  Map Gradient(const char* role) const {
    const std::string other = role + std::string("_gradient");
    const long index = Int(Has(other) ? other.c_str() : role);
    Map map = In(role);
    if (map.data) map.data = Text("requires_grad")[index] == '1' ? AsMap(input_gradients[index]).data : nullptr;
    return map;
  }
  Map Y() const { return AsMap(outputs[0]); }
  Map DY() const { return AsMap(output_gradients[0]); }
  float* Saved() const { return outputs[1].data<float>(); }  // what the forward pass leaves for the backward pass

  // run(Output&). `residual` is the role of a map that the kernel adds.
  template <class Work>
  void WithOutput(Work run, const char* residual = "") const {
    Output output(Y(), In(residual), ActivationNamed(Text("output_activation")), MomentsAmong(outputs));
    run(output);
    output.Finish();
  }

  // run(OutputGradient&)
  template <class Work>
  void WithGradient(Work run, const char* residual = "") const {
    std::vector<Map> terms = {DY()};
    for (long at = Outputs() - Int("extra_readers"); at < Outputs(); ++at) terms.push_back(AsMap(output_gradients[at]));
    OutputGradient gradient(Y(), terms, MomentsAmong(outputs), MomentsAmong(output_gradients), Gradient(residual),
                            Gradient("bias").data);
    run(gradient);
    gradient.Finish();
  }

  float* MomentsAmong(Tensor* tensors) const {
    return Has("gives_moments") ? tensors[own_outputs].data<float>() : nullptr;
  }

  // Extensions have no type for bfloat16, so MXNet takes such a map for float16. It never computes with one.
  static Map AsMap(Tensor& tensor) {
    const auto& s = tensor.shape;
    const long size = tensor.size(), images = s.size() > 1 ? s[0] : 1, height = s.size() == 4 ? s[1] : 1;
    const bool bfloat16 = tensor.dtype == mxnet::ext::kFloat16;
    const long floats = bfloat16 ? size / 2 : size;
    PreferHugePages(tensor.data<float>(), floats), MergePages(tensor.data<float>(), floats);
    return {tensor.data<float>(), images, height, size / (images * height * s.back()), s.back(), bfloat16};
  }
};

// An operator derives from this, and has Forward(Call) and Backward(Call).
struct Layer {
  // The first input's shape, but for the attributes `rows`, `columns` and `channels`.
  static Shape OutputShape(const Call& c, Shape x) {
    if (c.Has("rows")) x.at(1) = c.Int("rows"), x.at(2) = c.Int("columns");
    if (c.Has("channels")) x.at(x.size() - 1) = c.Int("channels");
    return x;
  }
};

// With two outputs of its own, Operator::SavedShape(the first input's shape, y's channels) is the second's.
template <class Operator, long kOwn = 1>
void Register(const char* name) {
  using namespace mxnet::ext;
  Registry<CustomOp>::get()
      ->add(name)
      .setParseAttrs([](const Given& given, int* inputs, int* outputs) {
        *inputs = Call{Parsed(given)}.Text("requires_grad").size();
        *outputs = Call{Parsed(given), kOwn}.Outputs();
        return MX_SUCCESS;
      })
      .setInferType([](const Given& given, std::vector<int>*, std::vector<int>* outputs) {
        const Call c{Parsed(given), kOwn};
        outputs->assign(c.Outputs(), c.Has("stores_bfloat16") ? kFloat16 : kFloat32);
        std::fill(outputs->begin() + 1, outputs->end() - c.Int("extra_readers"), kFloat32);
        return MX_SUCCESS;
      })
      .setInferShape([](const Given& given, std::vector<Shape>* inputs, std::vector<Shape>* outputs) {
        const Call c{Parsed(given), kOwn};
        const Shape y = Operator::OutputShape(c, inputs->at(0));
        outputs->assign(c.Outputs(), y);
        if constexpr (kOwn == 2) outputs->at(1) = Operator::SavedShape(inputs->at(0), y.back());
        if (c.Has("gives_moments")) outputs->at(kOwn) = {2, y.back()};
        return MX_SUCCESS;
      })
      .setMutateInputs([](const Given& given, std::vector<int>* mutated) {
        if (const Call c{Parsed(given)}; c.Has("mean")) *mutated = {int(c.Int("mean")), int(c.Int("variance"))};
        return MX_SUCCESS;
      })
      .setForward(
          [](const Given& given, std::vector<Tensor>* inputs, std::vector<Tensor>* outputs, const OpResource&) {
            Operator::Forward({Parsed(given), kOwn, inputs->data(), outputs->data()});
            return MX_SUCCESS;
          },
          "cpu")
      // MXNet passes the outputs' gradients, the inputs and the outputs.
      .setBackward(
          [](const Given& given, std::vector<Tensor>* arrays, std::vector<Tensor>* gradients, const OpResource&) {
            const long count = Call{Parsed(given), kOwn}.Outputs();
            Operator::Backward({Parsed(given), kOwn, &arrays->at(count), &arrays->at(arrays->size() - count),
                                arrays->data(), gradients->data()});
            return MX_SUCCESS;
          },
          "cpu");
}

void RegisterConvolutions();
void RegisterLayers();

}  // namespace fused
