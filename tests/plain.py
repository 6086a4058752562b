"""The papers' computations written plainly, one title and one click at a time, from a network's weights."""

import math

import torch
from torch.nn import functional as F

from evenfeed.models.lstur import Lstur, LsturIni
from evenfeed.models.sentirec import SentiRec


def row(ragged, at):
    return ragged.values[ragged.offsets[at] : ragged.offsets[at + 1]].tolist()


def self_attention_pool(layer, x):
    query, key, value = (x @ weight.T for weight in layer.query_key_value.weight.chunk(3))
    heads = [
        torch.softmax(q @ k.T / math.sqrt(q.shape[1]), dim=1) @ v
        for q, k, v in zip(*(part.chunk(layer.heads, dim=1) for part in (query, key, value)), strict=True)
    ]
    context = torch.cat(heads, dim=1)
    return torch.softmax(layer.attention(context)[:, 0], dim=0) @ context


def news_vector(network, articles, at):
    words = network.titles.words.weight[row(articles.tokens, at)]
    pool = network.titles.pool
    if not isinstance(network, Lstur):
        return self_attention_pool(pool, words)
    kernel = pool.taps.weight.view(pool.window, pool.size, -1).permute(1, 2, 0)
    context = F.relu(F.conv1d(words.T[None], kernel, pool.bias, padding=pool.window // 2))[0].T
    attention = pool.attention[0]
    title = torch.softmax(torch.tanh(context @ attention.weight[0] + attention.bias), dim=0) @ context
    topics = known(network.categories, articles.category[at]), known(network.subcategories, articles.subcategory[at])
    return torch.cat([title, *topics])


def known(table, index):
    return table.weight[index] if index else torch.zeros_like(table.weight[0])


def reader_vector(network, history, user):
    if not isinstance(network, Lstur):
        empty = torch.zeros(network.size, dtype=torch.float64)
        return self_attention_pool(network.history, torch.stack(history)) if history else empty
    gru, long_term = network.history.gru, known(network.users, user)
    state = long_term if isinstance(network, LsturIni) else torch.zeros_like(long_term)
    for news in history:
        x_r, x_z, x_n = (gru.weight_ih_l0 @ news + gru.bias_ih_l0).chunk(3)
        h_r, h_z, h_n = (gru.weight_hh_l0 @ state + gru.bias_hh_l0).chunk(3)
        keep = torch.sigmoid(x_z + h_z)
        state = keep * state + (1 - keep) * torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
    return state if isinstance(network, LsturIni) else torch.cat([state, long_term])


def forward(network, clicks):
    articles, tone = clicks.articles, clicks.articles.sentiment
    all_scores, click_losses, echoes, used = [], [], [], set()
    for reader, candidates in zip(clicks.reader, clicks.candidates.tolist(), strict=True):
        history = row(clicks.readers.history, reader)
        used |= {*history, *candidates}
        user = reader_vector(
            network, [news_vector(network, articles, at) for at in history], clicks.readers.user[reader]
        )
        scores = torch.stack([user @ news_vector(network, articles, at) for at in candidates])
        all_scores.append(scores)
        click_losses.append(-torch.log(scores[0].exp() / scores.exp().sum()))
        scored = [tone[at] for at in history if not math.isnan(tone[at])]
        mood = sum(scored) / len(scored) if scored else 0.0
        for at, score in zip(candidates, scores, strict=True):
            echoes.append(torch.relu(mood * (0.0 if math.isnan(tone[at]) else tone[at]) * score))
    loss = torch.stack(click_losses).mean()
    if isinstance(network, SentiRec):
        scored = [at for at in used if not math.isnan(tone[at])]
        errors = [(network.sentiment(news_vector(network, articles, at))[0] - tone[at]).abs() for at in scored]
        loss = loss + network.config.sentiment_weight * sum(errors) / max(len(errors), 1)
        loss = loss + network.config.diversity_weight * torch.stack(echoes).mean()
    return torch.stack(all_scores), loss
