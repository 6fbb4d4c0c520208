"""Cross-sectional momentum backtest with rolling volatility scaling, costs and drawdown."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def make():
    rng = np.random.default_rng(10)
    days, assets = 2520, 300
    drift = 4e-4 * rng.standard_normal(assets)
    vol = rng.uniform(0.008, 0.025, assets)
    prices = 50 * np.exp(np.cumsum(drift + vol * rng.standard_normal((days, assets)), axis=0))
    prices[1:][rng.random((days - 1, assets)) < 0.002] = np.nan
    return prices, 60, 20


def forward_fill(x):
    rows = np.where(np.isnan(x), 0, np.arange(len(x))[:, None])
    return np.take_along_axis(x, np.maximum.accumulate(rows, axis=0), axis=0)


def rolling_mean(x, window):
    total = np.cumsum(np.vstack([np.zeros((1, x.shape[1])), x]), axis=0)
    return (total[window:] - total[:-window]) / window


def kernel(prices, lookback, vol_window, n_side=20, cost_bps=2.0):
    returns = np.diff(np.log(forward_fill(prices)), axis=0)
    momentum = rolling_mean(returns, lookback)
    vol = sliding_window_view(returns, vol_window, axis=0).std(axis=-1, ddof=1)[-len(momentum) :]
    rank = np.argsort(np.argsort(momentum / vol, axis=1), axis=1)

    weights = np.zeros_like(momentum)
    weights[rank < n_side] = -1.0
    weights[rank >= prices.shape[1] - n_side] = 1.0
    weights /= vol
    weights /= np.abs(weights).sum(axis=1, keepdims=True)

    turnover = np.abs(np.diff(weights, axis=0, prepend=0.0)).sum(axis=1)
    pnl = (weights[:-1] * returns[lookback:]).sum(axis=1) - 1e-4 * cost_bps * turnover[:-1]
    equity = np.cumprod(1 + pnl)
    drawdown = 1 - equity / np.maximum.accumulate(equity)
    sharpe = np.sqrt(252) * pnl.mean() / pnl.std(ddof=1)
    return equity, sharpe, drawdown.max(), -np.percentile(pnl, 5)
