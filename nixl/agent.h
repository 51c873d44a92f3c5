// All that the back end does for one of NIXL's agents, without NIXL's types.
// Any thread may call any function, and each throws an Error if it fails.
#pragma once

#include "notification.h"
#include "transfer.h"

namespace weft_nixl {

using Parameters = std::map<std::string, std::string>;

class Agent {
public:
	Agent(std::string name, const Parameters &parameters);
	Agent(const Agent &) = delete;
	Agent &operator=(const Agent &) = delete;
	~Agent();

	// Returns the parameters that there are, each with the empty value that leaves it to weft.
	static Parameters parameters();

	// Returns the agent's addresses and its secret. Whoever has them can connect.
	const std::string &connection_info() const { return connection_info_; }

	// Starts to connect, in place of any earlier peer of that name. A failure shows when the peer is used.
	void add_peer(const std::string &name, std::string_view connection_info);
	void remove_peer(const std::string &name);

	// Throws if the peer is unknown, or is known to have gone.
	void check_peer(const std::string &name);

	// Drop the region before the agent.
	std::shared_ptr<const Region> expose(Extent extent, bool on_gpu) { return registry_.add(extent, on_gpu); }

	// These give the far side of transfers: a peer's region, from the key of its sign, or one of this agent's.
	std::shared_ptr<Remote> reach(const std::string &peer, Extent extent, std::string sign_key);
	std::shared_ptr<Remote> reach(const Region &own);

	// The peer may be this agent. Cancel the transfer before dropping it.
	std::shared_ptr<Transfer> transfer(Direction direction, const std::string &peer);

	void notify(const std::string &peer, std::string_view text) { find(peer)->notify(encode(name_, text)); }
	void take_notifications(std::vector<Notification> &out) { inbox_.take(out); }

private:
	struct Worker {
		Worker(const Parameters &parameters, std::string_view secret);
		~Worker() { weft_worker_close(handle); }
		weft_worker handle;
	};

	std::shared_ptr<Peer> find(const std::string &name);
	void retire(std::shared_ptr<Peer> peer);

	const std::string name_, secret_;
	const Worker worker_;
	Registry registry_;
	Inbox inbox_;
	std::string connection_info_;

	std::mutex mutex_;
	std::unordered_map<std::string, std::shared_ptr<Peer>> peers_; // this agent is one of them
	std::vector<std::weak_ptr<Peer>> closing_;
};

} // namespace weft_nixl
