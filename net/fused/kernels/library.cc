// What MXNet calls when it loads the library.
#define _opCallMutateInputs _opCallMutateInputsLeaking  // replaced below
#include <lib_api.cc>
#undef _opCallMutateInputs

#include "calls.h"

mxnet::ext::MXReturnValue initialize(int) {
  fused::RegisterConvolutions();
  fused::RegisterLayers();
  return mxnet::ext::MX_SUCCESS;
}

// MXNet asks at every backward pass which inputs an operator changes, and never frees the answer.
extern "C" int _opCallMutateInputs(mxnet::ext::mutateInputs_t mutate, const char* const* names,
                                   const char* const* values, int attributes, int** indices, int* count) {
  static thread_local std::vector<int> answer;
  fused::Given given;
  for (int i = 0; i < attributes; ++i) given[names[i]] = values[i];
  answer.clear();
  const int status = mutate(given, &answer);
  *indices = answer.data(), *count = answer.size();
  return status;
}
