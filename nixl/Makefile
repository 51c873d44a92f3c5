# Builds the WEFT back end for NIXL. See docs/nixl.md.
#
#   make NIXL=/opt/nvidia/nvda_nixl WEFT=/opt/weft install

NIXL ?= /opt/nvidia/nvda_nixl
WEFT ?= /opt/weft
BUILD ?= build
PLUGINS ?= $(firstword $(wildcard $(NIXL)/lib/*/plugins $(NIXL)/lib*/plugins))
CXXFLAGS ?= -O2 -g

flags = -std=c++20 -Wall -Wextra -fPIC -fvisibility=hidden -pthread -I. -I$(WEFT)/include $(CPPFLAGS) $(CXXFLAGS)
libs = -L$(WEFT)/lib -Wl,-rpath,$(abspath $(WEFT))/lib -lweft $(LDFLAGS)
headers = $(wildcard *.h) $(WEFT)/include/weft.h
core = $(patsubst %,$(BUILD)/%.o,agent error notification peer registry remote transfer)

$(BUILD)/libplugin_WEFT.so: $(BUILD)/plugin.o $(core)
	$(CXX) $(flags) -shared -Wl,-z,defs -o $@ $^ $(libs)

$(BUILD)/agent_test: $(BUILD)/tests/agent_test.o $(core)
	$(CXX) $(flags) -o $@ $^ $(libs)

$(BUILD)/plugin.o: flags += -isystem $(NIXL)/include -isystem $(NIXL)/include/utils
$(BUILD)/plugin.o: $(NIXL)/include/backend/backend_plugin.h

$(BUILD)/%.o: %.cpp $(headers)
	@mkdir -p $(@D)
	$(CXX) $(flags) -c -o $@ $<

$(NIXL)/include/backend/backend_plugin.h:
	$(error $@ is missing; set NIXL to the prefix of a NIXL that was installed with its headers)

$(WEFT)/include/weft.h:
	$(error $@ is missing; run "weft cc --install DIR", and set WEFT to that folder)

install: $(BUILD)/libplugin_WEFT.so
	$(if $(PLUGINS),,$(error $(NIXL) has no folder of plug-ins; set PLUGINS to it))
	install -D -t $(PLUGINS) $<

.PHONY: install
