# Compiles BytePS's server and MXNet plugin, in the root of its patched source. install.py passes
# OURS (this folder), LIBMXNET and HEADERS (the folders of MXNet's library and headers), WHEELS (of
# NVIDIA's, if any), SUFFIX (of extension modules), GPU (0 or 1) and LIBSTDCXX (flags that link it, if any).
#
# BytePS's setup.py compiles one file at a time, starts over when interrupted, downloads ZeroMQ, and
# uses -march=native (which crashes on a cluster's older hosts) and -Ofast (which changes the
# floating-point mode of the whole process).

PS := 3rdparty/ps-lite
ZMQ := zeromq-4.1.4
LIBZMQ := $(ZMQ)/.libs/libzmq.a

# The compiler's own binutils, since conda's does not put them on the PATH.
tool = $(shell $(CXX) -print-prog-name=$(1))
NM := $(call tool,nm)

# The plugin shares C++ objects with MXNet, so it follows that build's string ABI and its use of oneDNN.
exports = $(shell $(NM) -D $(LIBMXNET)/libmxnet.so | grep -q $(1) && echo 1 || echo 0)
ifeq ($(call exports,MXGetVersion),0)
$(error $(NM) cannot list the symbols of libmxnet.so; install binutils)
endif
BASE := -O2 -fPIC -w -D_GLIBCXX_USE_CXX11_ABI=$(call exports,__cxx11)
# GCC 12 and 13 stopped including three headers implicitly.
FLAGS := $(BASE) -std=c++14 -ftree-vectorize -mavx -mf16c -fopenmp -include memory -include cstdint -include string \
	-include $(OURS)/include/wakeups.h -I$(OURS)/include -I$(ZMQ)/include
LIBS := $(LIBSTDCXX) -fopenmp -pthread -lrt -Wl,--version-script=byteps.lds

ifeq ($(shell echo | $(CXX) -include numa.h -E -x c++ - >/dev/null 2>&1 && echo found),found)
NUMA := -lnuma
else
FLAGS += -I$(OURS)/no_numa
endif

ifeq ($(GPU),1)
CUDA_HOME ?= /usr/local/cuda
FLAGS += $(addprefix -I,$(wildcard $(WHEELS)/*/include $(CUDA_HOME)/include))
PLUGIN_FLAGS := -DHAVE_CUDA=1
# The runtime that MXNet loads, whichever CUDA that is.
RUNTIME := $(shell $(call tool,readelf) -d $(LIBMXNET)/libmxnet.so | grep -o 'libcudart[.a-z0-9]*')
CUDA := -L$(CUDA_HOME)/lib64 -l:$(or $(RUNTIME),libcudart.so) -l:libnccl.so.2
else
FLAGS += -I$(OURS)/host
endif
PLUGIN_FLAGS := $(PLUGIN_FLAGS) -DMSHADOW_USE_CUDA=$(GPU) -DMXNET_USE_MKLDNN=$(call exports,GetMKLDNNData) -DMSHADOW_USE_MKL=0 \
	-I$(HEADERS) -I$(HEADERS)/mkldnn

COMPRESSORS := $(wildcard byteps/common/compressor/*.cc byteps/common/compressor/impl/*.cc)
PLUGIN := $(wildcard byteps/common/*.cc byteps/mxnet/*.cc) $(COMPRESSORS)
SERVER := byteps/server/server.cc $(addprefix byteps/common/,common.cc cpu_reducer.cc logging.cc) \
	$(filter-out %momentum.cc,$(COMPRESSORS))
TRANSPORT := $(patsubst %.cc,objects/transport/%.o,$(wildcard $(PS)/src/*.cc)) $(LIBZMQ)

all: byteps/server/c_lib$(SUFFIX) byteps/mxnet/c_lib$(SUFFIX)

byteps/server/c_lib$(SUFFIX): $(SERVER:%.cc=objects/server/%.o) $(TRANSPORT)
	$(CXX) -shared $^ $(LIBS) -o $@.part && mv $@.part $@

byteps/mxnet/c_lib$(SUFFIX): $(PLUGIN:%.cc=objects/plugin/%.o) $(TRANSPORT)
	$(CXX) -shared $^ $(LIBS) $(NUMA) -L$(LIBMXNET) -lmxnet $(CUDA) '-Wl,-rpath,$$ORIGIN/../../mxnet' -o $@.part && mv $@.part $@

# The rename keeps a killed compiler from leaving half an object that looks finished.
compile = mkdir -p $(@D) && $(CXX) $(1) $(FLAGS) -I$(PS)/include -c $< -o $@.part && mv $@.part $@

objects/transport/%.o: %.cc
	$(call compile,-I$(PS)/src)

objects/server/%.o: %.cc
	$(call compile,-DBYTEPS_BUILDING_SERVER)

objects/plugin/%.o: %.cc
	$(call compile,$(PLUGIN_FLAGS))

$(LIBZMQ):
	cd $(ZMQ) && ./configure --disable-shared --without-libsodium --without-libgssapi_krb5 --without-documentation \
		CXX='$(CXX)' NM='$(NM)' AR='$(call tool,ar)' RANLIB='$(call tool,ranlib)' CFLAGS='-O2 -fPIC' CXXFLAGS='$(BASE)'
	$(MAKE) -C $(ZMQ) libzmq.la
