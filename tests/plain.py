"""The papers' computations written plainly, one title and one click at a time, from a network's weights."""

import math

import torch
from torch.nn import functional as F

from evenfeed.models.layers import SelfAttentionPool
from evenfeed.models.news import WithTopics, WordTitles
from evenfeed.models.reader import Anchored, Attentive
from evenfeed.models.sentirec import SentiRec


def row(ragged, at):
    return ragged.values[ragged.offsets[at] : ragged.offsets[at + 1]].tolist()


def self_attention_pool(layer, x):
    query, key, value = (x @ weight.T for weight in layer.project.weight.chunk(3))
    heads = [
        torch.softmax(q @ k.T / math.sqrt(q.shape[1]), dim=1) @ v
        for q, k, v in zip(*(part.chunk(layer.heads, dim=1) for part in (query, key, value)), strict=True)
    ]
    context = torch.cat(heads, dim=1)
    return torch.softmax(layer.attention(context)[:, 0], dim=0) @ context


def title_vector(titles, articles, at):
    words, pool = titles.words.weight[row(articles.tokens, at)], titles.pool
    if isinstance(pool, SelfAttentionPool):
        return self_attention_pool(pool, words)
    kernel = pool.project.weight.view(pool.window, pool.size, -1).permute(1, 2, 0)
    context = F.relu(F.conv1d(words.T[None], kernel, pool.bias, padding=pool.window // 2))[0].T
    attention = pool.attention[0]
    return torch.softmax(torch.tanh(context @ attention.weight[0] + attention.bias), dim=0) @ context


def news_vector(network, articles, at):
    news = network.news
    if isinstance(news, WordTitles):
        return title_vector(news, articles, at)
    topics = known(news.categories, articles.category[at]), known(news.subcategories, articles.subcategory[at])
    if isinstance(news, WithTopics):
        return torch.cat([title_vector(news.titles, articles, at), *topics])
    centred = torch.from_numpy(articles.vectors[at]).double() - news.centre
    vector = centred / centred.norm() + sum(topics)
    vector = vector + news.adapter(vector * math.sqrt(news.size)) / math.sqrt(news.size)
    return vector / vector.norm()


def known(table, index):
    return table.weight[index] if index else torch.zeros_like(table.weight[0])


def reader_vector(encoder, history, user):
    empty = torch.zeros(encoder.size, dtype=torch.float64)
    if isinstance(encoder, Attentive):
        return self_attention_pool(encoder.pool, torch.stack(history)) if history else empty
    if isinstance(encoder, Anchored):
        scale = math.sqrt(encoder.size)
        inner = reader_vector(encoder.inner, [news * scale for news in history], user)
        vector = sum(history, empty) / max(len(history), 1) + encoder.correction(inner) / scale
        return 5 * vector / max(vector.norm(), 0.1)
    gru, long_term = encoder.history, known(encoder.users, user)
    state = torch.zeros_like(long_term) if encoder.joined else long_term
    for news in history:
        x_r, x_z, x_n = (gru.project.weight @ news + gru.project.bias).chunk(3)
        h_r, h_z, h_n = (gru.hidden.weight @ state + gru.hidden.bias).chunk(3)
        keep = torch.sigmoid(x_z + h_z)
        state = keep * state + (1 - keep) * torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
    return torch.cat([state, long_term]) if encoder.joined else state


def forward(network, clicks):
    articles, tone = clicks.articles, clicks.articles.sentiment
    all_scores, click_losses, echoes, used = [], [], [], set()
    for reader, candidates in zip(clicks.reader, clicks.candidates.tolist(), strict=True):
        history = row(clicks.readers.history, reader)
        used |= {*history, *candidates}
        user = reader_vector(
            network.reader, [news_vector(network, articles, at) for at in history], clicks.readers.user[reader]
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
