/* Gets the credentials to cordon-broker, at its start and for each renewal. */
#include "credentials/delivery.h"

#include "base/text.h"
#include "credentials/credentials.h"
#include "credentials/token_cache.h"
#include "sandbox/sandbox.h"

struct errand {
	struct sandbox *sandbox;
	uint32_t route;
	json_t *message;
};

static const json_t *description_of(const struct sandbox *sandbox, size_t route)
{
	return json_array_get(sandbox->spec->credentials, route);
}

static bool is_of_kind(const json_t *description, const char *kind)
{
	return text_equal(json_get_text(description, "kind"), kind);
}

/* The parent has nothing queued and waits meanwhile, so this frame cannot cut into another. */
static json_t *send_from_reader(struct search *search, const struct errand *errand,
				enum broker_message type, json_t *descriptions)
{
	struct channel *channel = &errand->sandbox->broker.channel;
	broker_post(channel, type, errand->route, errand->message, -1);
	return channel_flush_fully(channel, search->err) < 0 ? NULL : descriptions;
}

static json_t *send_config(struct search *search, void *user)
{
	const struct errand *errand = user;
	json_t *descriptions = json_array(), *route;
	size_t index;
	json_array_foreach(json_object_get(errand->message, "routes"), index, route) {
		const json_t *known = description_of(errand->sandbox, index);
		/* One that is withheld has no hashes, and neither has a dry run's made-up one. */
		if (!json_is_object(route) || !json_object_get(known, "hashes"))
			continue;
		json_t *credential =
			credential_read_again(search, errand->sandbox->spec->policy, index, known);
		if (!credential)
			return NULL;
		json_push(descriptions, credential_describe(credential));
		json_put(route, "credential", credential);
	}
	return send_from_reader(search, errand, BROKER_CONFIG, descriptions);
}

static int run_errand(json_t *(*job)(struct search *, void *), struct errand errand,
		      struct error *err)
{
	struct sandbox *sandbox = errand.sandbox;
	json_auto_t *descriptions = in_credential_reader(job, &errand, err);
	size_t index;
	json_t *description;
	json_array_foreach(descriptions, index, description)
		redactor_learn_secrets(sandbox->arena, sandbox->spec->redactor, description);
	return descriptions ? 0 : -1;
}

int broker_send_config(struct sandbox *sandbox, json_t *config, struct error *err)
{
	int status = run_errand(send_config, (struct errand){ sandbox, 0, config }, err);
	credentials_forget(sandbox->spec->credentials);
	return status;
}

static json_t *send_credential(struct search *search, void *user)
{
	const struct errand *errand = user;
	json_t *credential =
		credential_read_again(search, errand->sandbox->spec->policy, errand->route,
				      description_of(errand->sandbox, errand->route));
	if (!credential)
		return NULL;
	json_put(errand->message, "credential", credential);
	return send_from_reader(search, errand, BROKER_CREDENTIAL,
				json_pack("[o]", credential_describe(credential)));
}

/* Held from the reading of a grant until its exchange has ended. */
static int exchange_lock = -1;

static bool must_wait_for_turn(const struct sandbox *sandbox, const json_t *description)
{
	if (exchange_lock >= 0 ||
	    (!is_of_kind(description, "federation") && !is_of_kind(description, "profile")))
		return false;
	exchange_lock = token_cache_lock(sandbox->store);
	return exchange_lock < 0 && errno == EAGAIN;
}

void broker_renew(struct sandbox *sandbox, uint32_t route, const json_t *request)
{
	const json_t *description = description_of(sandbox, route);
	struct channel *channel = &sandbox->broker.channel;
	json_auto_t *answer = json_object();
	struct error err;
	if (channel->first || (must_wait_for_turn(sandbox, description) &&
			       !json_is_true(json_object_get(request, "force")))) {
		broker_post(channel, BROKER_CREDENTIAL, route, json_pack("{sb}", "busy", true), -1);
		return;
	}
	if (is_of_kind(description, "federation"))
		json_put(answer, "tokens", token_cache_read(sandbox->store));
	/* A variable is gone by now, and could not have changed. The broker has its value. */
	if (json_is_true(json_object_get(description, "renews")) &&
	    !json_is_true(json_object_get(description, "is_from_variable"))) {
		if (run_errand(send_credential, (struct errand){ sandbox, route, answer }, &err) ==
		    0)
			return;
		json_put(answer, "error", json_text(err.text));
	}
	broker_post(channel, BROKER_CREDENTIAL, route, json_incref(answer), -1);
}

static json_t *save_to_profile(struct search *search, void *user)
{
	const struct errand *errand = user;
	json_t *credential =
		credential_read_again(search, errand->sandbox->spec->policy, MODEL_ROUTE,
				      description_of(errand->sandbox, MODEL_ROUTE));
	if (!credential)
		return NULL;
	json_t *tokens = tokens_open(json_object_get(credential, "grant"),
				     json_get_text(errand->message, "sealed"));
	/* If they do not open, someone has logged in again meanwhile, and that stays. */
	return tokens && credential_save_tokens(credential, tokens, search->err) < 0 ? NULL
										     : json_array();
}

static int save_tokens(struct sandbox *sandbox, json_t *message, struct error *err)
{
	const json_t *description = description_of(sandbox, MODEL_ROUTE);
	if (is_of_kind(description, "profile"))
		return run_errand(save_to_profile, (struct errand){ sandbox, MODEL_ROUTE, message },
				  err);
	return is_of_kind(description, "federation") ? token_cache_add(sandbox->store, message, err)
						     : 0;
}

void broker_end_renewal(struct sandbox *sandbox, json_t *message)
{
	struct error err;
	if (json_object_get(message, "sealed") && save_tokens(sandbox, message, &err) < 0)
		list_add_once(sandbox->arena, &sandbox->notices,
			      arena_strdup(sandbox->arena, err.text));
	close_fd(&exchange_lock);
}
