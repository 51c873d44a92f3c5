#include "agent.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace weft_nixl {
namespace {

// Connection information is this mark, the secret and a dial string. The mark changes when that, signs or notifications do.
constexpr std::string_view mark = "weft-nixl-1 ";
constexpr size_t secret_size = 32;

std::string random_secret() {
	std::string secret(secret_size, 0);
	if (getentropy(secret.data(), secret.size()) != 0) throw Error(Error::failed, std::string("no random secret: ") + strerror(errno));
	return secret;
}

// Programs that were written for the UCX back end pass these, which mean nothing here.
bool is_for_ucx(const std::string &name) {
	return name == "num_workers" || name == "num_threads" || name == "split_batch_size" || name == "engine_config" ||
		(name.starts_with("ucx_") && name != "ucx_devices");
}

std::string start_listening(weft_worker worker, const Parameters &parameters) {
	const auto given = parameters.find("listen");
	weft_listener listener;
	checked(weft_listen(worker, given == parameters.end() || given->second.empty() ? ":0" : given->second.c_str(), &listener));
	char *text = nullptr;
	checked(weft_listener_dial_string(listener, &text));
	const std::unique_ptr<char, decltype(&free)> owned(text, free);
	return text;
}

} // namespace

Parameters Agent::parameters() {
	Parameters all;
	for (const char *name : {"listen", "transports", "interfaces", "peer_timeout", "max_buffered", "shards", "spin", "socket_dir", "lanes",
		     "reconnect", "encrypt", "log", "protocol", "profile", "rdma"}) {
		all[name] = "";
	}
	return all;
}

Agent::Worker::Worker(const Parameters &parameters, std::string_view secret) {
	std::vector<weft_setting> settings;
	for (const auto &[name, value] : parameters) {
		if (!value.empty() && name != "listen" && !is_for_ucx(name)) settings.push_back({name.c_str(), value.c_str()});
	}
	weft_config config = weft_default_config();
	config.secret = {secret.data(), secret.size()};
	config.settings = settings.data();
	config.setting_count = settings.size();
	checked(weft_worker_create(&config, &handle));
}

Agent::Agent(std::string name, const Parameters &parameters)
	: name_(std::move(name)), secret_(random_secret()), worker_(parameters, secret_), registry_(worker_.handle), inbox_(worker_.handle) {
	const std::string address = start_listening(worker_.handle, parameters);
	connection_info_ = std::string(mark) + secret_ + address;
	peers_[name_] = std::make_shared<Peer>(worker_.handle, name_, address, secret_);
}

Agent::~Agent() {
	for (auto &[name, peer] : peers_) {
		peer->close();
		closing_.push_back(peer);
	}
	const auto deadline = Clock::now() + linger;
	for (const auto &closing : closing_) {
		const auto peer = closing.lock();
		if (peer) peer->settle(deadline);
	}
}

void Agent::add_peer(const std::string &name, std::string_view info) {
	if (name == name_) throw Error(Error::invalid, "agent " + in_quotes(name) + " has the name of this one");
	if (!info.starts_with(mark) || info.size() <= mark.size() + secret_size)
		throw Error(Error::invalid, "the connection information of agent " + in_quotes(name) + " is damaged, or from another version of this plug-in");
	info.remove_prefix(mark.size());
	auto peer = std::make_shared<Peer>(worker_.handle, name, std::string(info.substr(secret_size)), std::string(info.substr(0, secret_size)));
	peer->ready();
	const std::lock_guard lock(mutex_);
	std::swap(peers_[name], peer);
	if (peer) retire(std::move(peer));
}

void Agent::remove_peer(const std::string &name) {
	const std::lock_guard lock(mutex_);
	if (name == name_) return;
	auto removed = peers_.extract(name);
	if (removed) retire(std::move(removed.mapped()));
}

// The caller holds the mutex.
void Agent::retire(std::shared_ptr<Peer> peer) {
	std::erase_if(closing_, [](const auto &closing) { return closing.expired(); });
	peer->close();
	closing_.push_back(peer);
}

std::shared_ptr<Peer> Agent::find(const std::string &name) {
	const std::lock_guard lock(mutex_);
	const auto found = peers_.find(name);
	if (found == peers_.end()) throw Error(Error::missing, "the connection information of agent " + in_quotes(name) + " has not been loaded");
	return found->second;
}

// An agent connects to itself only once a notification or a GPU needs that.
void Agent::check_peer(const std::string &name) {
	if (name != name_) find(name)->check();
}

std::shared_ptr<Remote> Agent::reach(const std::string &peer, Extent extent, std::string sign_key) {
	auto remote = std::make_shared<Remote>(find(peer), extent, std::move(sign_key));
	remote->peer->ready({&remote, 1});
	return remote;
}

std::shared_ptr<Remote> Agent::reach(const Region &own) {
	return std::make_shared<Remote>(find(name_), own.extent, own.sign_key, own.on_gpu ? weft_region{} : own.handle);
}

std::shared_ptr<Transfer> Agent::transfer(Direction direction, const std::string &peer) {
	return std::make_shared<Transfer>(direction, name_, find(peer));
}

} // namespace weft_nixl
