// NIXL's interface for back ends, in terms of agent.h. No other file includes NIXL's headers.
#include <backend/backend_plugin.h>

#include "agent.h"

namespace weft_nixl {
namespace {

struct Registration : nixlBackendMD {
	explicit Registration(std::shared_ptr<const Region> region) : nixlBackendMD(true), region(std::move(region)) {}
	const std::shared_ptr<const Region> region;
};

struct Target : nixlBackendMD {
	explicit Target(std::shared_ptr<Remote> remote) : nixlBackendMD(false), remote(std::move(remote)) {}
	const std::shared_ptr<Remote> remote;
};

struct Request : nixlBackendReqH {
	explicit Request(std::shared_ptr<Transfer> transfer) : transfer(std::move(transfer)) {}
	~Request() override { transfer->cancel(); }
	const std::shared_ptr<Transfer> transfer;
};

const Region &region_of(const nixlBackendMD *metadata) { return *static_cast<const Registration *>(metadata)->region; }
Transfer &transfer_of(nixlBackendReqH *request) { return *static_cast<Request *>(request)->transfer; }

nixl_status_t status_of(Error::Kind kind) {
	switch (kind) {
	case Error::invalid:
		return NIXL_ERR_INVALID_PARAM;
	case Error::lost:
		return NIXL_ERR_REMOTE_DISCONNECT;
	case Error::missing:
		return NIXL_ERR_NOT_FOUND;
	default:
		return NIXL_ERR_BACKEND;
	}
}

// Runs work, which returns nothing or whether it has finished. A status has no room for a cause, so that is reported.
template <typename Work> nixl_status_t attempt(Work work) {
	try {
		if constexpr (std::is_void_v<decltype(work())>) {
			work();
			return NIXL_SUCCESS;
		} else {
			return work() ? NIXL_SUCCESS : NIXL_IN_PROG;
		}
	} catch (const Error &error) {
		report(error.what());
		return status_of(error.kind);
	} catch (const std::exception &error) {
		report(error.what());
		return NIXL_ERR_BACKEND;
	}
}

nixl_mem_list_t memory_kinds() { return {DRAM_SEG, VRAM_SEG}; }

class Engine final : public nixlBackendEngine {
public:
	explicit Engine(const nixlBackendInitParams *init) : nixlBackendEngine(init) {
		const Parameters parameters(getCustomParams().begin(), getCustomParams().end());
		initErr = attempt([&] { agent_ = std::make_unique<Agent>(localAgent, parameters); }) != NIXL_SUCCESS;
	}

	bool supportsRemote() const override { return true; }
	bool supportsLocal() const override { return true; }
	bool supportsNotif() const override { return true; }
	nixl_mem_list_t getSupportedMems() const override { return memory_kinds(); }

	nixl_status_t getConnInfo(std::string &info) const override {
		return attempt([&] { info = agent_->connection_info(); });
	}

	nixl_status_t loadRemoteConnInfo(const std::string &peer, const std::string &info) override {
		return attempt([&] { agent_->add_peer(peer, info); });
	}

	nixl_status_t connect(const std::string &peer) override {
		return attempt([&] { agent_->check_peer(peer); });
	}

	nixl_status_t disconnect(const std::string &peer) override {
		return attempt([&] { agent_->remove_peer(peer); });
	}

	nixl_status_t registerMem(const nixlBlobDesc &memory, const nixl_mem_t &kind, nixlBackendMD *&out) override {
		if (kind != DRAM_SEG && kind != VRAM_SEG) return NIXL_ERR_NOT_SUPPORTED;
		return attempt([&] { out = new Registration(agent_->expose({memory.addr, memory.len}, kind == VRAM_SEG)); });
	}

	nixl_status_t deregisterMem(nixlBackendMD *registration) override {
		return attempt([&] { delete registration; });
	}

	nixl_status_t getPublicData(const nixlBackendMD *registration, std::string &key) const override {
		return attempt([&] { key = region_of(registration).sign_key; });
	}

	nixl_status_t loadLocalMD(nixlBackendMD *registration, nixlBackendMD *&out) override {
		return attempt([&] { out = new Target(agent_->reach(region_of(registration))); });
	}

	nixl_status_t loadRemoteMD(const nixlBlobDesc &memory, const nixl_mem_t &, const std::string &peer, nixlBackendMD *&out) override {
		return attempt([&] { out = new Target(agent_->reach(peer, {memory.addr, memory.len}, memory.metaInfo)); });
	}

	nixl_status_t unloadMD(nixlBackendMD *target) override {
		return attempt([&] { delete target; });
	}

	nixl_status_t prepXfer(const nixl_xfer_op_t &operation, const nixl_meta_dlist_t &local, const nixl_meta_dlist_t &remote,
		const std::string &peer, nixlBackendReqH *&out, const nixl_opt_b_args_t *) const override {
		return attempt([&] {
			auto transfer = agent_->transfer(operation == NIXL_WRITE ? Direction::write : Direction::read, peer);
			// NIXL has checked that the two lists agree in their lengths.
			auto there = remote.begin();
			for (const nixlMetaDesc &here : local) {
				transfer->add(region_of(here.metadataP), here.addr, static_cast<Target *>(there->metadataP)->remote, there->addr, here.len);
				++there;
			}
			out = new Request(std::move(transfer));
		});
	}

	nixl_status_t postXfer(const nixl_xfer_op_t &, const nixl_meta_dlist_t &, const nixl_meta_dlist_t &, const std::string &,
		nixlBackendReqH *&request, const nixl_opt_b_args_t *options) const override {
		return attempt([&] { return options && options->hasNotif ? transfer_of(request).post(options->notifMsg) : transfer_of(request).post(); });
	}

	nixl_status_t checkXfer(nixlBackendReqH *request) const override {
		return attempt([&] { return transfer_of(request).test(); });
	}

	nixl_status_t releaseReqH(nixlBackendReqH *request) const override {
		return attempt([&] { delete request; });
	}

	nixl_status_t genNotif(const std::string &peer, const std::string &text) const override {
		return attempt([&] { agent_->notify(peer, text); });
	}

	nixl_status_t getNotifs(notif_list_t &out) override {
		return attempt([&] { agent_->take_notifications(out); });
	}

private:
	std::unique_ptr<Agent> agent_;
};

} // namespace
} // namespace weft_nixl

// NIXL's template for this logs through Abseil. Without it the plug-in links to nothing of NIXL's.
nixlBackendPlugin *nixl_plugin_init() {
	using namespace weft_nixl;
	static nixlBackendPlugin plugin = {
		.api_version = NIXL_PLUGIN_API_VERSION,
		.create_engine = [](const nixlBackendInitParams *init) -> nixlBackendEngine * { return new Engine(init); },
		.destroy_engine = [](nixlBackendEngine *engine) { delete engine; },
		.get_plugin_name = [] { return "WEFT"; },
		.get_plugin_version = weft_version,
		.get_backend_options =
			[] {
				const Parameters all = Agent::parameters();
				return nixl_b_params_t(all.begin(), all.end());
			},
		.get_backend_mems = memory_kinds,
	};
	return &plugin;
}

void nixl_plugin_fini() {}
