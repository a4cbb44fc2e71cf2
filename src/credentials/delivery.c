#include "credentials/delivery.h"

#include "base/file.h"
#include "base/text.h"
#include "credentials/broker_config.h"
#include "credentials/reader.h"
#include "credentials/token_cache.h"
#include "wire/broker.h"
#include "wire/egress.h"

/* What a reader process is to do. */
struct job {
	const struct delivery *delivery;
	uint32_t route;
	json_t *message;
	bool takes_commands;
};

static bool is_same(const char *left, const char *right)
{
	return left && right ? text_equal(left, right) : left == right;
}

static int read_again(struct search *search, const struct delivery *delivery, size_t route,
		      struct credential *credential)
{
	const struct credential_description *known = &delivery->credentials->at[route];
	const struct credential_description *now = &credential->about;
	if (credential_of_route(search, delivery->policy, route, credential) < 0)
		return -1;
	if (now->kind != known->kind || !is_same(now->host, known->host) ||
	    !is_same(now->account, known->account) || !is_same(now->place, known->place))
		return fail(search->err, "the credential is now for another account or place than "
					 "was checked at the launch");
	return 0;
}

/* Puts the route's credential into the message, and adds its description to the list. */
static int add_credential(struct search *search, const struct delivery *delivery, size_t route,
			  json_t *message, json_t *descriptions)
{
	const struct credential_description *known = &delivery->credentials->at[route];
	struct credential credential = { .about = *known,
					 .header = "Authorization",
					 .value = known->decoy };
	if (known->decoy)
		vec_push(search->arena, &credential.secrets, known->decoy);
	else if (read_again(search, delivery, route, &credential) < 0)
		return -1;
	else
		json_push(descriptions, credential_describe(search->arena, &credential));
	json_put(message, "credential", json_from_struct(credential_members, &credential));
	return 0;
}

/* The parent has nothing queued and waits meanwhile, so this frame cannot cut into another. */
static json_t *send_from_reader(struct search *search, const struct job *job,
				enum broker_message type, json_t *descriptions)
{
	struct channel *channel = job->delivery->channel;
	broker_post(channel, type, job->route, job->message, -1);
	return channel_flush_fully(channel, search->err) < 0 ? NULL : descriptions;
}

static json_t *send_config(struct search *search, void *user)
{
	struct job *job = user;
	json_t *descriptions = json_array();
	/* It is made here, since it holds the parent proxy's password. */
	if (!(job->message = broker_config_json(job->delivery->policy, job->delivery->credentials,
						job->takes_commands, search->err)))
		return NULL;
	json_each(route, json_object_get(job->message, "routes"))
		if (json_is_object(route) &&
		    job->delivery->credentials->at[route_index].kind != CREDENTIAL_NONE &&
		    add_credential(search, job->delivery, route_index, route, descriptions) < 0)
			return NULL;
	return send_from_reader(search, job, BROKER_CONFIG, descriptions);
}

static int run_job(json_t *(*work)(struct search *, void *), struct job job, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *answer = in_credential_reader(work, &job, err);
	credential_list sent = descriptions_from_json(&arena, answer);
	credentials_teach_redactor(job.delivery->arena, &sent, job.delivery->redactor);
	return answer ? 0 : -1;
}

int delivery_send_config(struct delivery *delivery, bool takes_commands, struct error *err)
{
	if (delivery->credentials->len < route_count(delivery->policy))
		return fail(err, "the credentials for the broker were never looked up");
	int status = run_job(send_config,
			     (struct job){ delivery, .takes_commands = takes_commands }, err);
	credentials_forget(delivery->credentials);
	return status;
}

static json_t *send_credential(struct search *search, void *user)
{
	const struct job *job = user;
	json_t *descriptions = json_array();
	if (add_credential(search, job->delivery, job->route, job->message, descriptions) < 0)
		return NULL;
	return send_from_reader(search, job, BROKER_CREDENTIAL, descriptions);
}

static bool must_wait_for_turn(struct delivery *delivery, enum credential_kind kind)
{
	if (delivery->exchange_lock >= 0 ||
	    (kind != CREDENTIAL_FEDERATION && kind != CREDENTIAL_PROFILE))
		return false;
	delivery->exchange_lock = token_cache_lock(delivery->store);
	return delivery->exchange_lock < 0 && errno == EAGAIN;
}

bool delivery_renew(struct delivery *delivery, uint32_t route, const json_t *request)
{
	if (route >= delivery->credentials->len ||
	    delivery->credentials->at[route].kind == CREDENTIAL_NONE)
		return false;
	const struct credential_description *known = &delivery->credentials->at[route];
	struct channel *channel = delivery->channel;
	json_auto_t *answer = json_object();
	struct error err;
	if (channel->first ||
	    (must_wait_for_turn(delivery, known->kind) && !json_get_bool(request, "force"))) {
		broker_post(channel, BROKER_CREDENTIAL, route, json_pack("{sb}", "busy", true), -1);
		return true;
	}
	if (known->kind == CREDENTIAL_FEDERATION)
		json_put(answer, "tokens", token_cache_read(delivery->store));
	/* A variable is gone by now, and could not have changed. The broker has its value. */
	if (known->renews && !known->is_from_variable) {
		if (run_job(send_credential, (struct job){ delivery, route, answer }, &err) == 0)
			return true;
		json_put(answer, "error", json_text(err.text));
	}
	broker_post(channel, BROKER_CREDENTIAL, route, json_incref(answer), -1);
	return true;
}

static json_t *save_to_profile(struct search *search, void *user)
{
	const struct job *job = user;
	struct credential credential;
	if (read_again(search, job->delivery, job->route, &credential) < 0)
		return NULL;
	json_t *tokens = tokens_open(credential.oauth.grant, json_get_text(job->message, "sealed"));
	/* If they do not open, someone has logged in again meanwhile, and that stays. */
	if (tokens && tokens_save_to_profile(credential.oauth.file, tokens, search->err) < 0)
		return NULL;
	return json_array();
}

static int save_tokens(struct delivery *delivery, uint32_t route, json_t *message,
		       struct error *err)
{
	enum credential_kind kind = delivery->credentials->at[route].kind;
	if (kind == CREDENTIAL_PROFILE)
		return run_job(save_to_profile, (struct job){ delivery, route, message }, err);
	return kind == CREDENTIAL_FEDERATION ? token_cache_add(delivery->store, message, err) : 0;
}

int delivery_end_renewal(struct delivery *delivery, uint32_t route, json_t *message,
			 struct error *err)
{
	int status = json_object_get(message, "sealed") && route < delivery->credentials->len
			     ? save_tokens(delivery, route, message, err)
			     : 0;
	close_fd(&delivery->exchange_lock);
	return status;
}

struct proxy_job {
	const struct parent_proxy *parent;
	struct channel *egress;
};

static json_t *send_parent_proxy(struct search *search, void *user)
{
	struct arena *arena = search->arena;
	const struct proxy_job *job = user;
	const struct parent_proxy *parent = job->parent;
	const char *pair =
		parent->user ? arena_printf(arena, "%s:%s", parent->user, parent->password) : "";
	const char *text = arena_printf(arena, "%s %s", parent->host.text,
					base64_of(arena, slice_of_text(pair), false));
	channel_post_message(job->egress, EGRESS_PARENT, 0,
			     (struct message){ { parent->port }, text }, -1);
	return channel_flush_fully(job->egress, search->err) < 0 ? NULL : json_array();
}

int deliver_parent_proxy(const struct parent_proxy *parent, struct channel *egress,
			 struct error *err)
{
	json_auto_t *answer =
		in_credential_reader(send_parent_proxy, &(struct proxy_job){ parent, egress }, err);
	parent_proxy_forget(parent);
	return answer ? 0 : -1;
}
