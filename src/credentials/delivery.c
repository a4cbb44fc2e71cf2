#include "credentials/delivery.h"

#include "base/file.h"
#include "credentials/broker_config.h"
#include "credentials/credentials.h"
#include "credentials/token_cache.h"
#include "wire/broker.h"

/* What a reader process is to do. */
struct job {
	const struct delivery *delivery;
	uint32_t route;
	json_t *message;
};

static json_t *read_again(struct search *search, const struct delivery *delivery, size_t route)
{
	return credential_read_again(search, delivery->policy, route,
				     &delivery->credentials->at[route]);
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
	const struct job *job = user;
	json_t *descriptions = json_array(), *route;
	size_t index;
	json_array_foreach(json_object_get(job->message, "routes"), index, route) {
		const struct credential_description *known = &job->delivery->credentials->at[index];
		if (!json_is_object(route) || known->kind == CREDENTIAL_NONE)
			continue;
		json_t *credential =
			known->decoy ? json_pack("{sssssss[s]ss}", "kind", "header", "header",
						 "Authorization", "value", known->decoy, "secrets",
						 known->decoy, "place", known->place)
				     : read_again(search, job->delivery, index);
		if (!credential)
			return NULL;
		if (!known->decoy)
			json_push(descriptions, credential_describe(credential));
		json_put(route, "credential", credential);
	}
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
	if (delivery->credentials->len <= delivery->policy->services.len)
		return fail(err, "the credentials for the broker were never looked up");
	json_auto_t *config =
		broker_config(delivery->policy, delivery->credentials, takes_commands, err);
	int status = config ? run_job(send_config, (struct job){ delivery, 0, config }, err) : -1;
	credentials_forget(delivery->credentials);
	return status;
}

static json_t *send_credential(struct search *search, void *user)
{
	const struct job *job = user;
	json_t *credential = read_again(search, job->delivery, job->route);
	if (!credential)
		return NULL;
	json_put(job->message, "credential", credential);
	return send_from_reader(search, job, BROKER_CREDENTIAL,
				json_pack("[o]", credential_describe(credential)));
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
	if (channel->first || (must_wait_for_turn(delivery, known->kind) &&
			       !json_is_true(json_object_get(request, "force")))) {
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
	json_t *credential = read_again(search, job->delivery, MODEL_ROUTE);
	if (!credential)
		return NULL;
	json_t *tokens = tokens_open(json_object_get(credential, "grant"),
				     json_get_text(job->message, "sealed"));
	/* If they do not open, someone has logged in again meanwhile, and that stays. */
	return tokens && credential_save_tokens(credential, tokens, search->err) < 0 ? NULL
										     : json_array();
}

static int save_tokens(struct delivery *delivery, json_t *message, struct error *err)
{
	enum credential_kind kind = delivery->credentials->at[MODEL_ROUTE].kind;
	if (kind == CREDENTIAL_PROFILE)
		return run_job(save_to_profile, (struct job){ delivery, MODEL_ROUTE, message },
			       err);
	return kind == CREDENTIAL_FEDERATION ? token_cache_add(delivery->store, message, err) : 0;
}

int delivery_end_renewal(struct delivery *delivery, json_t *message, struct error *err)
{
	int status = json_object_get(message, "sealed") ? save_tokens(delivery, message, err) : 0;
	close_fd(&delivery->exchange_lock);
	return status;
}
